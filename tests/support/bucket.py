"""A real S3 server on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
from pyarrow import fs

from tests.support.command import wait_until

PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def seaweed_bucket(folder):
    """A function from a path to its URI, and the file system. It sets the variables that a client needs."""
    weed = shutil.which("weed")
    if not weed and not os.environ.get("CI"):
        pytest.skip("SeaweedFS (`weed`, from conda-forge) is not installed")
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
        ports = {name: listener.getsockname()[1] for name, listener in zip(PORTS, sockets, strict=True)}
    options = [f"-{name}={port}" for name, port in ports.items()]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    options += [f"-dir={folder}", "-master.volumeSizeLimitMB=64", "-volume.max=40", "-volume.minFreeSpace=0"]
    query = f"?scheme=http&endpoint_override=127.0.0.1:{ports['s3.port']}&region=us-east-1"
    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "weed.log").open("w") as log,
    ):
        for name, value in (CREDENTIALS | NO_METADATA).items():
            patch.setenv(name, value)
        with subprocess.Popen(
            [weed, "server", "-s3", *options], cwd=folder, stdout=log, stderr=log
        ) as server:
            try:
                system, _ = fs.FileSystem.from_uri(f"s3://results{query}&allow_bucket_creation=true")
                wait_until(lambda: server.poll() is not None or _made(system))
                assert server.poll() is None, (folder / "weed.log").read_text()
                yield lambda path: f"s3://results/{path}{query}", system
            finally:
                server.kill()


def _made(system):
    with suppress(OSError):
        system.create_dir("results")
        return True
    return False
