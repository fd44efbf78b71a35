"""Trainer ranks as Ray actors. After a failure, they are out of step for good."""

from collections.abc import Sequence

from cluster.engine import import_deepspeed
from cluster.importing import import_at_once
from cluster.placement import Placement
from cluster.rank import Rank
from cluster.remote import RayHandle
from cluster.rendezvous import Place, Rendezvous


class RayRank(Rank):
    """A rank that finds the others through Ray."""

    def __init__(self, rank: int, world_size: int, threads: int, on_gpu: bool) -> None:
        super().__init__(threads, on_gpu)
        self._rendezvous = Rendezvous(rank, world_size, on_gpu)

    def open_rendezvous(self) -> Place:
        return self._rendezvous.open()

    def join(self, place: Place, modules: Sequence[str]) -> None:
        """Join the other ranks, and import what a run will need while the driver reads its data."""
        self._rendezvous.join(place)
        import_deepspeed(self._on_gpu)
        for module in modules:
            import_at_once(module)


def ray_ranks(
    placement: Placement, preload: Sequence[str] = (), seconds: float | None = None
) -> RayHandle[Rank]:
    """Start a rank in each of the placement's bundles, without waiting for them."""
    request = placement.request
    actors = [
        placement.start_rank(RayRank, rank, rank, request.workers, request.threads, request.on_gpu)
        for rank in range(request.workers)
    ]
    place = actors[0].open_rendezvous.remote()
    joining = [rank.join.remote(place, preload) for rank in actors]
    return RayHandle(actors, placement.name, joining, seconds)
