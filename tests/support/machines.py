"""Machines on this one: each has its own network, name, processes and folders, and a cable joins two of them.

As a program, it runs a hub and an S3 server on a machine, until its input ends.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from cluster.on_ray.connection import LOOPBACK_ONLY
from tests.support.bucket import CREDENTIALS, NO_METADATA, seaweed_bucket
from tests.support.command import BIN, ROOT, SECONDS, call, succeeded, wait_until
from tests.support.hub import running_hub

DISK = Path("/mnt")
"""Where a machine sees its own folder."""
HEAD = "10.77.0.1"
APART = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
QUIET = {name: value for name, value in LOOPBACK_ONLY.items() if "IFNAME" not in name and "OSX" not in name}


def can_make_machines():
    return (
        sys.platform == "linux"
        and not os.geteuid()
        and not call("sh", "-c", f"{' '.join(APART)} ip link add type veth").returncode
    )


class Machine:
    """It sees the checkout, as if that were installed on it, and none of the files under `hidden`."""

    def __init__(self, folder, hidden, address, ray_token):
        self.folder, self.address = folder, address
        (folder / "tmp").mkdir(parents=True)
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray would ask cloud metadata services.
        self.variables = (
            QUIET | CREDENTIALS | NO_METADATA | {"RAY_AUTH_TOKEN": ray_token, "OMP_NUM_THREADS": "1"}
        )
        self.variables |= {
            "HOME": str(DISK),
            "TMPDIR": str(DISK / "tmp"),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
        }
        mounts = (
            f"mount --bind {folder} {DISK} && mount -t tmpfs none {hidden} && mount -t tmpfs none /dev/shm"
        )
        script = (
            f"{mounts} && hostname {folder.name} && ip link set lo up && touch {DISK}/up && sleep infinity"
        )
        self._process = subprocess.Popen([*APART, "bash", "-c", script])
        wait_until(lambda: (folder / "up").exists(), 60)
        self._first = psutil.Process(self._process.pid).children()[0].pid

    def start(self, *command, **variables):
        inside = [
            "nsenter",
            f"--target={self._first}",
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "env",
            f"--chdir={DISK}",
        ]
        pipes = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }
        return subprocess.Popen([*inside, *map(str, command)], env=self.variables | variables, **pipes)

    def run(self, *command, **variables):
        return finished(self.start(*command, **variables))

    def start_ray(self, cores, *options):
        own = [
            f"--node-ip-address={self.address}",
            f"--num-cpus={cores}",
            f"--object-store-memory={200 * 2**20}",
        ]
        self.run("sh", "-c", f"{BIN}/ray start {' '.join([*own, *options])} > ray.log 2>&1")

    def connect(self, other):
        ends = f"eth0 netns {self._first} type veth peer name eth0 netns {other._first}"
        succeeded(call("ip", "link", "add", *ends.split()))
        for machine in (self, other):
            machine.run("sh", "-c", f"ip address add {machine.address}/24 dev eth0 && ip link set eth0 up")

    def switch_off(self):
        self._process.kill()
        self._process.wait()


def finished(process):
    output = process.communicate(timeout=SECONDS)[0]
    assert process.returncode == 0, output
    return output


def start_services(machine, model, token):
    """Serve `model` as the private lab/model, and return the process, the hub and a bucket's URI."""
    process = machine.start(sys.executable, "-m", __name__, model, token, PYTHONPATH=str(ROOT), CI="true")
    found = process.stdout.readline()
    assert found.startswith("["), found + process.stdout.read()
    return process, *json.loads(found)


if __name__ == "__main__":
    (DISK / "bucket").mkdir()
    with running_hub("0.0.0.0") as hub, seaweed_bucket(DISK / "bucket") as (uri, _):
        hub.token = sys.argv[2]
        hub.push("lab/model", Path(sys.argv[1]))
        print(json.dumps([f"http://{HEAD}:{hub.server_port}", uri("sweep")]), flush=True)
        sys.stdin.read()
