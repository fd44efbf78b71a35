"""Being connected to Ray, with the cluster's failures put in the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

from cluster.connection import connect, ray_address
from cluster.devices import gpu_problem
from cluster.errors import CapacityError
from sim.errors import InputError, refuse_windows
from sim.simulation.observer import Observer


@contextmanager
def on_cluster(observer: Observer, device: str) -> Iterator[None]:
    """Stay connected for the length of the block. `device` is the value of `cluster.device`."""
    refuse_windows()
    observer.stage("Joining the Ray cluster" if ray_address() else "Starting Ray")
    try:
        with connect(observer.keeps_log):
            if device == "auto" and (problem := gpu_problem()):
                observer.note(f"Running on the CPU, since {problem}.")
            yield
    except CapacityError as error:
        raise InputError(str(error)) from error
