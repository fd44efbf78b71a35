"""Letting torch's threads spin while they wait, except when other programs need the cores.

On idle cores, threads that sleep between operations can make training three times as slow. On busy cores,
a thread that spins keeps the one that it waits for from running. The choice changes no result.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import psutil

SAMPLE_SECONDS = 0.25
BUSY_SAMPLES = 3
"""How many samples in a row must be short of cores. Fewer may only show the server and a rank take turns."""


class LoadMonitor:
    """A monitor that stops the spinning while this process cannot get a core for each of its threads."""

    threads = 1

    def run(self) -> None:
        while True:
            self.check()

    def check(self) -> None:
        """Take a few samples, and if the cores are busy, go on without spinning until they are free."""
        samples = (sample_cores() for _ in range(BUSY_SAMPLES))
        if self.threads == 1:
            time.sleep(SAMPLE_SECONDS)
        elif all(used > 0.1 and self._is_short(used, idle) for used, idle in samples):
            with no_spinning():
                while self._is_short(*sample_cores()):
                    pass

    def _is_short(self, used: float, idle: float) -> bool:
        return used + idle < self.threads - 0.5


@cache
def load_monitor() -> LoadMonitor:
    """Return this process's monitor. It runs only on Linux, with GNU OpenMP."""
    monitor = LoadMonitor()
    if hasattr(os, "sched_getaffinity") and hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        threading.Thread(target=monitor.run, name="load monitor", daemon=True).start()
    return monitor


def sample_cores() -> tuple[float, float]:
    """Return how many cores this process used over a moment, and how many that it may use stood idle."""
    allowed = os.sched_getaffinity(0)

    def clocks() -> tuple[float, float, float]:
        cores = enumerate(psutil.cpu_times(percpu=True))
        idle = sum(times.idle + times.iowait for core, times in cores if core in allowed)
        return time.monotonic(), time.process_time(), idle

    before = clocks()
    time.sleep(SAMPLE_SECONDS)
    seconds, used, idle = (now - then for now, then in zip(clocks(), before, strict=True))
    return used / seconds, idle / seconds


@contextmanager
def no_spinning() -> Iterator[None]:
    """Make waiting threads sleep, for the length of the block.

    GNU OpenMP has no call for that, but it stops spinning while it has more threads than cores (see
    GOMP_SPINCOUNT in its manual). So this starts a team that does nothing, and that ends with its owner.
    """
    process = ctypes.CDLL(None)
    with ThreadPoolExecutor(1) as owner:
        owner.submit(
            process.GOMP_parallel, process.getpid, None, len(os.sched_getaffinity(0)) + 1, 0
        ).result()
        yield
