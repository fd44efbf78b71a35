"""Being connected to Ray, with the cluster's failures put in the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

from cluster.connection import connect
from cluster.errors import CapacityError
from sim.errors import InputError
from sim.simulation.observer import Observer


@contextmanager
def on_cluster(observer: Observer) -> Iterator[None]:
    try:
        with connect(observer.keeps_log):
            yield
    except CapacityError as error:
        raise InputError(str(error)) from error
