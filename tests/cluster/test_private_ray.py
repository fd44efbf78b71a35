"""What a private Ray needs Ray's private parts for: to stay on loopback, and to end when its command does."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager

import psutil
import pytest

from tests.support.command import ROOT, SECONDS, listening_hosts, survivors, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads other processes' sockets")
COMMAND = """
import signal

import ray

from cluster.on_ray.autoscaler import has_autoscaler
from cluster.on_ray.connection import connect

signal.signal(signal.SIGTERM, lambda *_: None)
for _ in range({clusters}):
    with connect():
        print(ray.util.get_node_ip_address(), flush=True)
        input()
        print(ray.get(ray.remote(lambda: 42).remote(), timeout=300), has_autoscaler(), flush=True)
"""


@contextmanager
def command(clusters=1, **variables):
    """Yield a process that starts a Ray and waits for a line, and a function that lists all it started."""
    marker = uuid.uuid4().hex
    with subprocess.Popen(
        [sys.executable, "-c", COMMAND.format(clusters=clusters)],
        env=os.environ | variables | {"MARKER": marker, "RAY_ADDRESS": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
        start_new_session=True,
    ) as process:
        try:
            yield process, lambda: [found for found in survivors(marker) if found.pid != process.pid]
        finally:
            process.kill()


def test_each_of_two_in_turn_stays_on_loopback_outlasts_a_sigterm_and_leaves_no_process():
    tokens = set()
    with command(clusters=2) as (process, started):
        for _ in range(2):
            assert process.stdout.readline() == "127.0.0.1\n"
            assert listening_hosts([psutil.Process(process.pid), *started()]) == {"127.0.0.1"}
            for daemon in psutil.Process(process.pid).children():
                tokens.add(daemon.environ().get("RAY_AUTH_TOKEN"))
                daemon.send_signal(signal.SIGTERM)
            process.stdin.write("\n")
            assert process.stdout.readline() == "42 False\n"
        assert process.wait(SECONDS) == 0
        assert started() == []
    assert len(tokens - {None}) == 2


def test_on_a_simulated_mac_the_reaper_ends_the_daemons_of_a_killed_command():
    with command(PYTHONPATH=f"{ROOT}/tests/support/macos:{ROOT}") as (
        process,
        started,
    ):
        assert process.stdout.readline() == "127.0.0.1\n"
        assert any("ray_process_reaper" in " ".join(found.cmdline()) for found in started())
        process.kill()
        wait_until(lambda: not started(), seconds=120)
