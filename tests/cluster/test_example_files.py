"""The example files for clusters, against their schemas. Nothing is launched."""

import json
import shlex
from importlib.resources import files

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters

from sim.commands.main import parse
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep
from tests.support.command import ROOT

MINOR = ray.__version__.rpartition(".")[0]


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_cluster_file_fits_rays_schema():
    cluster, schema = read("ray-cluster.yaml"), files("ray") / "autoscaler/ray-schema.json"
    jsonschema.validate(cluster, json.loads(schema.read_text()))
    assert cluster["head_node_type"] in cluster["available_node_types"]
    assert f":{MINOR}." in cluster["docker"]["image"]


def test_each_node_has_an_image_and_fits_the_schema_of_ec2():
    request = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in read("ray-cluster.yaml")["available_node_types"].values():
        assert node["node_config"]["ImageId"]
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
    with pytest.raises(ParamValidationError, match="ImageID"):
        validate_parameters({"ImageID": "misspelt", "MinCount": 1, "MaxCount": 1}, request)


def test_the_jobs_pods_fit_the_schema_of_kubernetes():
    cluster = read("kuberay-job.yaml")["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"].startswith(f"{MINOR}.")
    assert cluster["authOptions"] == {"mode": "token"}
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)
    pod["spec"]["containers"][0]["imagee"] = "misspelt"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod, "1.33", strict=True)


def test_the_jobs_command_is_a_sweep_that_would_start():
    given = parse(shlex.split(read("kuberay-job.yaml")["spec"]["entrypoint"])[1:])
    assert plan_sweep(given.config, given.settings, read_space(given.space), given.trials).trials == 48
