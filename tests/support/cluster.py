"""A cluster on this machine, and short runs as jobs on it."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import sim
from cluster.on_ray.connection import LOOPBACK_ONLY
from tests.support.command import BIN, ROOT, call, succeeded, wait_until

SHORT = ["stream.episodes=3", "stream.size=8", "stream.alpha=0.3", "update.epochs=2", "eval.size=8"]
TINY = [
    "data.corpus=generated",
    "data.pool_size=50",
    "model.max_input_tokens=64",
    "model.max_answer_tokens=4",
]


class Cluster(NamedTuple):
    """A running cluster: its HOME, the variables with which a command joins it, and its job server."""

    home: Path
    variables: dict
    jobs: str
    process: subprocess.Popen

    def add_node(self):
        """Have one more node join. That takes a few seconds."""
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def ray(self, *arguments):
        """Run Ray's own command line against the cluster, and return what it printed."""
        return succeeded(call(BIN / "ray", *arguments, **self.variables | {"RAY_ADDRESS": self.jobs}))

    def submit(self, *arguments):
        return self.ray("job", "submit", *arguments)

    def listed(self, resource):
        return json.loads(self.ray("list", resource, "--format=json", "--limit=1000"))


@contextmanager
def running_cluster(home, nodes):
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray would ask cloud metadata services.
    variables = LOOPBACK_ONLY | {
        "HOME": str(home),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # At Ray's 15, the other test process would starve the actors.
    }
    addresses = home / "addresses.json"
    command = [sys.executable, ROOT / "tests/support/nodes.py", addresses, str(nodes)]
    with ExitStack() as stack:
        # Jobs find their cluster through a file there, so no two may share it. Sockets need it short.
        variables["RAY_TMPDIR"] = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        process = stack.enter_context(
            subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, stdin=subprocess.PIPE)
        )
        wait_until(lambda: process.poll() is not None or (addresses.exists() and addresses.read_text()))
        found = json.loads(addresses.read_text())
        yield Cluster(home, variables | {"RAY_ADDRESS": found["ray"]}, found["jobs"], process)


def submit(cluster, *arguments):
    """Run a job to its end, and return the results that it names."""
    return sim.load(re.search(r"Results: (.*)", cluster.submit(*arguments))[1])
