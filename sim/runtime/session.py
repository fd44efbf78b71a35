"""Where a command's runs take place: on Ray, or with `cluster.local` in this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cluster.config import ClusterConfig
from cluster.errors import CapacityError
from cluster.process.importing import without_collection
from cluster.shipping import ray_address, running_ray
from sim.core.errors import InputError, refuse_windows
from sim.runtime.observer import Observer

if TYPE_CHECKING:
    from sim.runtime.actors import ActorGroup


@contextmanager
def on_cluster(observer: Observer, cluster: ClusterConfig, runs: int = 1) -> Iterator[None]:
    """Stay connected to Ray in the block, unless the work is local. An autoscaler makes room for `runs`."""
    refuse_windows()
    try:
        if cluster.local:
            yield
            return
        with without_collection():  # A local run does without Ray's import.
            from cluster.on_ray.connection import connect
            from cluster.on_ray.devices import gpu_problem
            from cluster.on_ray.placement import grow_for

        observer.stage("Joining the Ray cluster" if ray_address() else "Starting Ray")
        with connect(observer.keeps_log):
            grow_for(cluster, runs, observer.note)
            if cluster.device == "auto" and (problem := gpu_problem()):
                observer.note(f"Running on the CPU, since {problem}.")
            yield
    except CapacityError as error:
        raise InputError(str(error)) from error


def without_needless_ray(cluster: ClusterConfig) -> ClusterConfig:
    """Return where work goes that needs only one process: in this one, unless there is a cluster.

    Ray would add its start, a copy of the libraries in each actor, and a hop to each call.
    """
    has_cluster = ray_address() or running_ray()
    return cluster if has_cluster else cluster.model_copy(update={"local": True, "workers": 1})


def plan_actors(
    cluster: ClusterConfig, purpose: str, runs: int = 1, simulates: bool = True, trains: bool = True
) -> tuple[Callable[[], "ActorGroup"], int]:
    """Return a function that starts the actors for one run at a time, and how many of `runs` fit at once.

    Args:
        cluster: Where the actors go.
        purpose: What their names begin with in Ray's dashboard.
        runs: How many runs there are to make.
        simulates: Whether they need a simulator.
        trains: Whether ranks are likely to be needed. If not, they start only if a run asks for them.
    """
    if cluster.local:
        from cluster.local import local_resources
        from sim.runtime.actors import LocalActors

        resources = local_resources(cluster)
        return lambda: LocalActors(*resources), 1
    from cluster.on_ray.placement import Placement, fit
    from sim.runtime.ray_actors import RayActors

    request, at_once = fit(cluster, runs)
    return lambda: RayActors(Placement(request, purpose), simulates=simulates, trains=trains), at_once
