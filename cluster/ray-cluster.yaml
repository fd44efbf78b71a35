# A Ray cluster of GPU machines on AWS, for `ray up cluster/ray-cluster.yaml` from the checkout.
# NOT LAUNCHED: this file has only been checked against the schemas of Ray and of EC2. See docs/cluster.md.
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
      # Give your region's image that has Docker and NVIDIA's driver. This prints it: aws ssm get-parameter --name
      # /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      ImageId: &image ami-00000000000000000
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}]
  # A command has these started, and waits for them.
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

file_mounts:
  ~/evolvesim: .
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - DS_BUILD_OPS=0 pip install ~/evolvesim
