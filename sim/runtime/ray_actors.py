"""A run's simulator, server and ranks as Ray actors, in one placement group."""

from cluster.on_ray.placement import Placement
from cluster.on_ray.ray_ranks import ray_ranks
from cluster.on_ray.remote import RayHandle
from cluster.rank import Rank
from sim.runtime.actors import ActorGroup
from sim.runtime.replica_actor import ReplicaActor
from sim.runtime.server import Server
from sim.runtime.simulator import Simulator

MODEL_LIBRARIES = "sim.models.loading"
"""The module whose import takes longest. Actors import it while the driver reads its data."""


class RayActors(ActorGroup):
    """Actors on the nodes that a placement has reserved.

    Args:
        placement: The reservation.
        owns_placement: Whether closing releases it. If not, it is left to the next group.
        simulates: Whether to start a simulator, which a server for real clients does without.
        trains: Whether to start the ranks at once, so that they get ready while the driver reads its data.
    """

    simulator: RayHandle[Simulator]
    server: RayHandle[Server]
    _ranks: RayHandle[Rank] | None

    def __init__(
        self, placement: Placement, owns_placement: bool = True, simulates: bool = True, trains: bool = True
    ) -> None:
        self._owns_placement, self._simulates = owns_placement, simulates
        self._uses_ranks = trains
        self._start(placement)

    def renew(self) -> None:
        """Replace all actors, on whichever nodes have room now. Ranks cannot take in a new member."""
        old, owner = self._placement, self.server.owner
        self._end_actors()
        self._start(Placement(old.request, old.purpose) if self._owns_placement else old)
        self.hand_to(owner)
        if self.is_closed:  # By another thread, meanwhile.
            self.close()

    def start_replica(self, place: int) -> RayHandle[ReplicaActor]:
        request = self._placement.request
        replica: RayHandle[ReplicaActor] = RayHandle(
            [self._placement.start_replica(ReplicaActor, place, request.threads, request.on_gpu)], self.name
        )
        self._replicas.append(replica)
        return replica

    def renew_ranks(self) -> None:
        if self._ranks:
            self._ranks.kill()
            self._ranks = None

    def interrupt(self) -> None:
        if self._ranks:
            self._ranks.kill()
        if not self._uses_ranks:
            self.server.kill()

    def close(self) -> None:
        self.is_closed = True
        self._end_actors()

    def _start(self, placement: Placement) -> None:
        self._placement, self.name, request = placement, placement.name, placement.request
        self._replicas: list[RayHandle[ReplicaActor]] = []
        self._ranks = self._start_ranks() if self._uses_ranks else None
        server = placement.start_server(Server, request.threads, request.on_gpu)
        simulators = [placement.start_simulator(Simulator)] if self._simulates else []
        self.server, self.simulator = RayHandle([server], self.name), RayHandle(simulators, self.name)
        self.server.submit(Server.preload, MODEL_LIBRARIES)

    def _start_ranks(self) -> RayHandle[Rank]:
        return ray_ranks(self._placement, [MODEL_LIBRARIES])

    def _end_actors(self) -> None:
        for replica in self._replicas:
            replica.kill()
        if self._owns_placement:
            self._placement.release()
        else:
            self.renew_ranks()
            self.server.kill()
            self.simulator.kill()
