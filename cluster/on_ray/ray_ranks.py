"""Trainer ranks as Ray actors. After a failure, they are out of step for good."""

import os
import socket
import uuid
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

import ray
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import reduce_tensor

from cluster.errors import TrainingError
from cluster.local import interface_variables
from cluster.on_ray.placement import Placement
from cluster.on_ray.remote import RayHandle
from cluster.process.importing import import_at_once
from cluster.rank import Loan, Rank
from cluster.training.engine import import_deepspeed, rank_variables

Place = Path | tuple[str, int]
"""The file or the address at which the ranks meet."""


class RayRank(Rank):
    """A rank that finds the others through Ray. Torch's own way would listen on every interface."""

    def __init__(self, rank: int, world_size: int, threads: int, on_gpu: bool) -> None:
        super().__init__(threads, on_gpu)
        self._rank, self._world_size = rank, world_size

    def open_rendezvous(self) -> Place:
        """Return where the ranks are to meet. Only rank 0 is asked."""
        # A file where that will do, since torch asks a name server about each socket's address.
        if self._world_size == 1 or len(ray.nodes()) == 1:
            context = ray.get_runtime_context()
            return Path(context.get_temp_dir(), context.get_session_name(), f"ranks-{uuid.uuid4().hex}")
        self._listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self._listener.getsockname()

    def join(self, place: Place, modules: Sequence[str]) -> None:
        """Join the other ranks, and import what a run will need while the driver reads its data."""
        os.environ.update(interface_variables(ray.util.get_node_ip_address()) | dict(os.environ))
        os.environ.update(rank_variables(self._rank, self._world_size))
        backend = "nccl" if self._on_gpu else "gloo"
        dist.init_process_group(
            backend, store=self._store(place), rank=self._rank, world_size=self._world_size
        )
        self._check_group()
        import_deepspeed(self._on_gpu)
        for module in modules:
            import_at_once(module)

    def _check_group(self) -> None:
        """Make one all-gather, so that a faulty link shows at once, and not as wrong weights or a hang."""
        own = torch.tensor([self._rank], device="cuda" if self._on_gpu else "cpu")
        gathered = [torch.full_like(own, -1) for _ in range(self._world_size)]
        dist.all_gather(gathered, own)
        found = torch.cat(gathered).tolist()
        if found != list(range(self._world_size)):
            raise TrainingError(
                f"the ranks do not communicate correctly: gathering their numbers gave {found}. "
                "On GPUs, try NCCL_P2P_DISABLE=1, and NCCL_DEBUG=INFO for the cause"
            )

    def _lend(self, tensor: torch.Tensor) -> Loan:
        if not self._on_gpu:
            return partial(torch.from_numpy, tensor.numpy())  # Ray moves arrays fastest.
        rebuild, handle = reduce_tensor(tensor)
        return partial(rebuild, *handle)

    def _store(self, place: Place) -> dist.Store:
        if isinstance(place, Path):
            return dist.FileStore(str(place), self._world_size)
        is_first = self._rank == 0
        return dist.TCPStore(
            *place,
            self._world_size,
            is_master=is_first,
            timeout=timedelta(minutes=10),
            master_listen_fd=self._listener.detach() if is_first else None,
        )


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
