"""A run's simulator, server and ranks as Ray actors, in one placement group."""

from cluster.placement import Placement
from cluster.ray_ranks import ray_ranks
from cluster.remote import RayHandle
from sim.runtime.actors import ActorGroup
from sim.runtime.server import Server
from sim.runtime.simulator import Simulator

MODEL_LIBRARIES = "sim.models.loading"
"""The module whose import takes longest. Actors import it while the driver reads its data."""


class RayActors(ActorGroup):
    """Actors on the nodes that a placement has reserved."""

    simulator: RayHandle[Simulator]
    server: RayHandle[Server]

    def __init__(self, placement: Placement, owns_placement: bool = True, simulates: bool = True) -> None:
        """Unless it `owns_placement`, closing it leaves that to the next group."""
        self._owns_placement, self._simulates = owns_placement, simulates
        self._start(placement)

    def renew(self) -> None:
        """Replace all actors, on whichever nodes have room now. Ranks cannot take in a new member."""
        old, owner = self._placement, self.ranks.owner
        self._end_actors()
        self._start(Placement(old.request, old.purpose) if self._owns_placement else old)
        self.hand_to(owner)
        if self.is_closed:  # By another thread, meanwhile.
            self.close()

    def renew_ranks(self) -> None:
        self.interrupt()
        self.ranks = self._ranks = ray_ranks(self._placement, [MODEL_LIBRARIES])

    def interrupt(self) -> None:
        self._ranks.kill()

    def close(self) -> None:
        self.is_closed = True
        self._end_actors()

    def _end_actors(self) -> None:
        if self._owns_placement:
            self._placement.release()
        else:
            for handle in (self._ranks, self.server, self.simulator):
                handle.kill()

    def _start(self, placement: Placement) -> None:
        self._placement, self.name, request = placement, placement.name, placement.request
        self.ranks = self._ranks = ray_ranks(placement, [MODEL_LIBRARIES])
        server = placement.start_server(Server, request.threads, request.on_gpu)
        simulators = [placement.start_simulator(Simulator)] if self._simulates else []
        self.server, self.simulator = RayHandle([server], self.name), RayHandle(simulators, self.name)
        self.server.submit(Server.preload, MODEL_LIBRARIES)
