"""The processes of a private Ray, which end when their command says so, and not before."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import ray
from ray._private import services

from cluster.process import patching


@contextmanager
def starting_daemons() -> Iterator[None]:
    """Make the daemons that start in this block outlast a SIGTERM that is sent to every process of a job.

    The command needs them to stop in good order: a call to a Ray that has gone blocks for a minute.
    """
    group, start_reaper = os.getpgrp(), services.start_reaper

    def start_reaper_unblocked(**settings: Any) -> Any:
        # On macOS, it ends the daemons if the command is killed, and signals itself to do so.
        with _sigterm(signal.SIG_UNBLOCK):
            return start_reaper(**settings)

    try:
        with _sigterm(signal.SIG_BLOCK), patching.attribute(services, "start_reaper", start_reaper_unblocked):
            yield
    finally:
        if os.getpgrp() != group:  # For its reaper, Ray left the group that gets `make run`'s Ctrl-C.
            os.setpgid(0, group)


def stop_daemons(daemons: set[psutil.Process]) -> None:
    """Shut Ray down, and end the workers and agents that would take seconds more to notice."""
    started = list(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            started += daemon.children(recursive=True)
    try:
        # Ray would wait a second for each daemon to heed SIGTERM.
        with patching.attribute(services.ConsolePopen, "terminate", services.ConsolePopen.kill):
            ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _sigterm(how: int) -> Iterator[None]:
    before = signal.pthread_sigmask(how, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
