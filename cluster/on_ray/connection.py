"""Reaching Ray: the cluster that is already there, or else a private one that stays on this machine."""

import logging
import secrets
import signal
import site
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from cluster.errors import CapacityError
from cluster.local import interface_variables
from cluster.on_ray.daemons import starting_daemons, stop_daemons
from cluster.process import patching
from cluster.shipping import ray_address

PROJECT_ROOT = Path(__file__).resolve().parents[2]
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this binds Ray to 127.0.0.1.
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "DISABLED",
    **interface_variables(),
}


@contextmanager
def connect(forward_logs: bool = False) -> Iterator[None]:
    """Connect to Ray for the length of the block. With `forward_logs`, actors' output is printed here."""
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
            address = ray_address()
            if address:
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
        # Ray read the variable of that meaning when it was imported.
        patching.attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        # Ray asks cloud metadata services where it runs, unless its HOME holds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        user_home = {"HOME": str(Path.home())}
        private = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_worker_niceness": "0",  # At Ray's 15, any busy program would starve the ranks.
            "RAY_task_events_report_interval_ms": "0",  # Only a dashboard reads its record of every call.
        }
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()  # Ray would go on with the token of this process's last cluster.
        try:
            with patching.environment(LOOPBACK_ONLY | private), starting_daemons():
                ray.init(
                    "local",
                    num_cpus=joblib.cpu_count(),  # Ray's own count ignores CPU affinity.
                    include_dashboard=False,
                    runtime_env={"env_vars": user_home},
                    **settings,
                )
            daemons = set(psutil.Process().children()) - older
            yield
        finally:
            stop_daemons(set(psutil.Process().children()) - older if daemons is None else daemons)
            tokens.reset_cache()
