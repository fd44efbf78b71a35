"""The actors of one run at a time."""

from typing import Any, Self

import ray

from cluster.calls import call
from cluster.placement import Placement
from cluster.ranks import Ranks
from sim.actors.dialogue_simulator import DialogueSimulator
from sim.actors.server import Server
from sim.actors.simulator import Simulator

SIMULATORS = {"qa": Simulator, "dialogue": DialogueSimulator}
TASKS = "sim.tasks.opening"


class Team:
    """It serves one run after another, so that processes start once. After a failed run, close it."""

    def __init__(self, placement: Placement, task: str) -> None:
        self._task, self.is_closed = task, False
        self._hire(placement)

    def hand_to(self, owner: str) -> None:
        """From now on, Ray's dashboard shows the actors' work under this name."""
        self.ranks.owner = owner

    def server(self, method: str, *arguments: Any) -> Any:
        return call(self.ranks.owner, self._server, method, *arguments)

    def simulator(self, method: str, *arguments: Any) -> Any:
        return call(self.ranks.owner, self._simulator, method, *arguments)

    def dismiss(self) -> None:
        """End the actors, and leave their placement group for another team."""
        self.ranks.dismiss()
        ray.kill(self._server)
        ray.kill(self._simulator)

    def renew(self) -> None:
        """Replace all actors, on whichever nodes have room now. Ranks cannot take in a new member."""
        old, owner = self._placement, self.ranks.owner
        old.release()
        self._hire(Placement(old.demand, old.purpose))
        self.hand_to(owner)
        if self.is_closed:  # By another thread, meanwhile.
            self.close()

    def close(self) -> None:
        self.is_closed = True
        self._placement.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hire(self, placement: Placement) -> None:
        self._placement, self.name, demand = placement, placement.name, placement.demand
        self.ranks = Ranks(placement)
        self._server = (
            ray.remote(Server).options(**placement.for_server()).remote(demand.threads, demand.on_gpu)
        )
        self._simulator = ray.remote(SIMULATORS[self._task]).options(**placement.for_simulator()).remote()
        self.ranks.preload(TASKS)
        self._server.preload.remote(TASKS)
