"""Reaching Ray: the cluster that is already there, or else a private one that stays on this machine."""

import logging
import os
import secrets
import signal
import site
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from cluster.errors import CapacityError

PROJECT_ROOT = Path(__file__).resolve().parents[1]
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this binds Ray to 127.0.0.1.
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "DISABLED",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
"""torch's own switch. Each step takes fresh memory for vectors as large as the model, a page at a time."""


@contextmanager
def connect(forward_logs: bool = False) -> Iterator[None]:
    """Ray, for the length of the block. With `forward_logs`, what actors print is printed here."""
    if ray.is_initialized():
        yield
        return
    settings = {
        "log_to_driver": forward_logs,
        "logging_level": logging.INFO if forward_logs else logging.ERROR,
    }
    on_termination = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        # Ray puts this folder first on its workers' path, where a user's `strategies.py` would hide ours.
        with chdir(PROJECT_ROOT):
            if address := os.environ.get("RAY_ADDRESS"):
                stack.callback(ray.shutdown)
                try:
                    ray.init(address, **settings)
                except (ConnectionError, ray.exceptions.RayError) as error:
                    raise CapacityError(
                        f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}"
                    ) from error
            else:
                stack.enter_context(_private_ray(settings))
        if callable(on_termination) and threading.current_thread() is threading.main_thread():
            # Ray's own handler would abort a clean-up after three seconds.
            signal.signal(signal.SIGTERM, on_termination)
        yield


@contextmanager
def _private_ray(settings: dict[str, int]) -> Iterator[None]:
    older = set(psutil.Process().children())
    daemons = None
    with (
        TemporaryDirectory(prefix="evolvesim-") as home,
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        # Ray asks cloud metadata services where it runs, unless its HOME holds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        user_home = {"HOME": str(Path.home())}
        private = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()  # Ray would go on with the token of this process's last cluster.
        try:
            with patch.dict(os.environ, HUGE_PAGES | dict(os.environ) | LOOPBACK_ONLY | private):
                ray.init("local", include_dashboard=False, runtime_env={"env_vars": user_home}, **settings)
            daemons = set(psutil.Process().children()) - older
            yield
        finally:
            _stop(set(psutil.Process().children()) - older if daemons is None else daemons)
            tokens.reset_cache()


def _stop(daemons: set[psutil.Process]) -> None:
    """Shut Ray down, and end the workers and agents that would take seconds more to notice."""
    started = list(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            started += daemon.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
