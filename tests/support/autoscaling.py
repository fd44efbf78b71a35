"""A head without workers, whose autoscaler starts nodes on this machine through Ray's fake provider."""

import json
import os
import secrets
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from cluster.on_ray.connection import LOOPBACK_ONLY
from tests.support.command import BIN, ROOT, survivors

SMALL_STORE = 100 * 2**20
HOLD = "hold"
"""While the cluster's home has a file of this name, no node finishes starting."""


class SlowProvider(FakeMultiNodeProvider):
    """A command says that it waits only for nodes that are not there at once, as a cloud's never are."""

    def create_node_with_resources_and_labels(self, *arguments, **named):
        time.sleep(3)
        while Path.home().joinpath(HOLD).exists():
            time.sleep(0.1)
        return super().create_node_with_resources_and_labels(*arguments, **named)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def end_all(marker):
    for process in survivors(marker):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def autoscaling_cluster(home, groups, version):
    """Yield the variables that reach it. `groups` has each kind of node's resources and greatest number.

    Ray's own AutoscalingCluster would stop every Ray on the machine.
    """
    address, marker = f"127.0.0.1:{free_port()}", uuid.uuid4().hex
    types = {
        name: {
            "resources": own | {"object_store_memory": SMALL_STORE},
            "node_config": {},
            "min_workers": 0,
            "max_workers": most,
        }
        for name, (own, most) in (groups | {"ray.head.default": ({"CPU": 0}, 0)}).items()
    }
    provider = {
        "type": "external",  # Ray's wheel lacks the defaults that the type fake_multinode would read.
        "module": f"{__name__}.SlowProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "gcs_address": address,
    }
    provider |= {
        "disable_launch_config_check": True,
        "launch_multiple": version == 2,
        "head_node_id": FAKE_HEAD_NODE_ID,
    }
    config = {"cluster_name": "test", "max_workers": 8, "provider": provider, "available_node_types": types}
    config |= {
        "head_node_type": "ray.head.default",
        "idle_timeout_minutes": 60,
        "upscaling_speed": 9,
        "auth": {},
        "docker": {},
    }
    config |= {"file_mounts": {}, "cluster_synced_files": [], "file_mounts_sync_continuously": False}
    config |= {
        f"{step}_commands": []
        for step in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        )
    }
    (home / "autoscaler.json").write_text(json.dumps(config))
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray would ask cloud metadata services.
    own = {"MARKER": marker, "RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    own |= {"PYTHONPATH": str(ROOT)}
    if version == 2:
        own |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
        own |= {"RAY_enable_autoscaler_v2": "1", "RAY_NODE_TYPE_NAME": "ray.head.default"}
    with TemporaryDirectory(ignore_cleanup_errors=True) as short:
        variables = LOOPBACK_ONLY | {
            "HOME": str(home),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": short,
        }
        options = [
            f"--autoscaling-config={home / 'autoscaler.json'}",
            f"--port={address.partition(':')[2]}",
            "--num-cpus=0",
        ]
        options += [
            "--include-dashboard=false",
            f"--object-store-memory={SMALL_STORE}",
            "--dashboard-agent-listen-port=0",
        ]
        try:
            with (home / "start.log").open("w") as log:
                subprocess.run(
                    [BIN / "ray", "start", "--head", *options],
                    env=os.environ | variables | own,
                    stdout=log,
                    stderr=log,
                    check=True,
                )
            yield variables | {"RAY_ADDRESS": address}
        finally:
            end_all(marker)
