# A Ray cluster of GPU machines on AWS, for `ray up cluster/ray-cluster.yaml` from the checkout.
# NOT LAUNCHED: this file has only been checked against Ray's schema. See docs/cluster.md.
cluster_name: evolvesim
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: evolvesim
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  # It reads the data and holds the results. With no CPUs on offer, it runs no trial.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}]
  # A run needs its nodes to be up when it starts, so do not let them scale to zero.
  gpu:
    min_workers: 4
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g5.2xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

file_mounts:
  ~/evolvesim: .
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - DS_BUILD_OPS=0 pip install ~/evolvesim
