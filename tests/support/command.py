"""The product's commands, run as a user runs them."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
BROKEN = ROOT / "tests/support/plugins/broken.py"
SECONDS = 1200


def call(*command, cwd=ROOT, **variables):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=SECONDS,
    )


def evolvesim(*arguments, **settings):
    return call(BIN / "evolvesim", *arguments, **settings)


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def distance_moved(run):
    """Over all tensors, since AdamW magnifies rounding in any one whose gradient is nearly 0."""
    return (run.weight_shift["shift_norm"] ** 2).sum() ** 0.5


def survivors(marker):
    """The live processes that inherited the variable MARKER with this value."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("MARKER") == marker:
                found.append(process)
    return found


def listening_hosts(processes):
    """The addresses on which these processes accept TCP connections."""
    sockets = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets += process.net_connections("tcp")
    hosts = {ip_address(socket.laddr.ip) for socket in sockets if socket.status == psutil.CONN_LISTEN}
    return {str(getattr(host, "ipv4_mapped", None) or host) for host in hosts}


def wait_until(condition, seconds=SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} seconds"
        time.sleep(0.1)
