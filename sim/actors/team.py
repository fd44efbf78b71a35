"""The actors of one run at a time."""

from typing import Self

import ray

from cluster.placement import Demand, Placement
from cluster.ranks import Ranks
from sim.actors.server import Server
from sim.actors.simulator import Simulator


class Team:
    """It serves one run after another, so that processes start once. After a failed run, close it."""

    def __init__(self, demand: Demand) -> None:
        self._placement = placement = Placement(demand)
        self.ranks = Ranks(placement)
        self.server = (
            ray.remote(Server).options(**placement.for_server()).remote(demand.threads, demand.on_gpu)
        )
        self.simulator = ray.remote(Simulator).options(**placement.for_simulator()).remote()

    def close(self) -> None:
        self._placement.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
