"""How ranks find each other. Torch's own way would listen on every interface."""

import os
import socket
import uuid
from datetime import timedelta
from pathlib import Path

import ray
import torch.distributed as dist

from cluster.engine import rank_variables
from cluster.local import interface_variables

Place = Path | tuple[str, int]


class Rendezvous:
    """One rank's part in forming torch's process group."""

    def __init__(self, rank: int, world_size: int, on_gpu: bool) -> None:
        self.rank, self.world_size, self.on_gpu = rank, world_size, on_gpu

    def open(self) -> Place:
        """Return the file or address at which the ranks meet. Rank 0 calls this, and tells the others."""
        # A file where that will do, since torch asks a name server about each socket's address.
        if self.world_size == 1 or len(ray.nodes()) == 1:
            context = ray.get_runtime_context()
            return Path(context.get_temp_dir(), context.get_session_name(), f"ranks-{uuid.uuid4().hex}")
        self._listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self._listener.getsockname()

    def join(self, place: Place) -> None:
        """Join the process group at the place that rank 0 opened."""
        os.environ.update(interface_variables(ray.util.get_node_ip_address()) | dict(os.environ))
        os.environ.update(rank_variables(self.rank, self.world_size))
        backend = "nccl" if self.on_gpu else "gloo"
        dist.init_process_group(backend, store=self._store(place), rank=self.rank, world_size=self.world_size)

    def _store(self, place: Place) -> dist.Store:
        if isinstance(place, Path):
            return dist.FileStore(str(place), self.world_size)
        first = self.rank == 0
        return dist.TCPStore(
            *place,
            self.world_size,
            is_master=first,
            timeout=timedelta(minutes=10),
            master_listen_fd=self._listener.detach() if first else None,
        )
