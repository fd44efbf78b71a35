"""Threads spin on idle cores, and sleep on busy ones."""

import sys
from contextlib import contextmanager

import joblib
import pytest

from cluster import spinning
from tests.support.command import call, succeeded

OPERATIONS = 300
SLEEPS = f"""
import psutil, resource, time, torch
from cluster.spinning import no_spinning

torch.set_num_threads(2)
numbers, process = torch.ones(2**17).mul_(1), psutil.Process()
threads = process.num_threads()
with no_spinning():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range({OPERATIONS}):
        numbers.mul_(1)
        sum(range(10_000))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before)
while process.num_threads() > threads:  # The team must end, or the threads would never spin again.
    time.sleep(0.01)
"""
FREE, BUSY, WAITING = (1.2, 0.7), (1.2, 0.0), (0.0, 0.0)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or joblib.cpu_count() < 2, reason="it takes Linux and two cores")
def test_without_spinning_a_thread_sleeps_between_operations():
    sleeps = succeeded(call("env", "-u", "OMP_WAIT_POLICY", sys.executable, "-c", SLEEPS))
    assert int(sleeps) > OPERATIONS / 2


@pytest.mark.parametrize(
    ("threads", "samples", "without_spinning"),
    [
        pytest.param(2, [FREE], 0, id="idle machine"),
        pytest.param(2, [BUSY, BUSY, FREE], 0, id="brief load"),
        pytest.param(2, [BUSY, BUSY, WAITING], 0, id="another actor's turn"),
        pytest.param(2, [BUSY, BUSY, BUSY, BUSY, WAITING, FREE], 3, id="lasting load"),
        pytest.param(8, [(7.1, 0.0)] * 3 + [(2.0, 5.9)], 1, id="one core of eight is busy"),
        pytest.param(1, [], 0, id="one thread"),
    ],
)
def test_spinning_stops_under_a_lasting_load_and_resumes(monkeypatch, threads, samples, without_spinning):
    left, taken = list(samples), []

    @contextmanager
    def counted():
        before = len(left)
        yield
        taken.append(before - len(left))

    monkeypatch.setattr(spinning, "sample_cores", lambda: left.pop(0))
    monkeypatch.setattr(spinning, "no_spinning", counted)
    monitor = spinning.LoadMonitor()
    monitor.threads = threads
    monitor.check()
    assert (left, sum(taken)) == ([], without_spinning)
