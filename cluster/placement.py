"""Fitting runs onto the cluster's CPUs and GPUs."""

import os
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cluster.config import MOST_AUTOMATIC_THREADS, ClusterConfig
from cluster.devices import uses_gpus
from cluster.errors import CapacityError

SERVER_GPU_SHARE = 0.25
TORCH_VARIABLES = {
    # Threads of LLVM's OpenMP, as on macOS, then sleep while they wait. cluster/spinning.py handles GNU's.
    "KMP_BLOCKTIME": "0",
    # Each step takes fresh memory for vectors as large as the model, which comes faster in huge pages.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def torch_environment() -> dict[str, Any]:
    """Return the runtime environment of a process that computes. The user's own variables win."""
    return {"env_vars": {name: os.environ.get(name, value) for name, value in TORCH_VARIABLES.items()}}


@dataclass(frozen=True)
class ResourceRequest:
    """The resources of one run: a bundle for each rank.

    The server shares the first, since they take turns.
    """

    workers: int
    threads: int
    on_gpu: bool
    wait_seconds: float

    @property
    def bundles(self) -> list[dict[str, float]]:
        return [{"CPU": self.threads} | ({"GPU": 1} if self.on_gpu else {}) for _ in range(self.workers)]


def fit(config: ClusterConfig, runs: int = 1) -> tuple[ResourceRequest, int]:
    """Return what each run takes, and how many of `runs` to hold at once."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus, gpus = (int(sum(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU"))
    on_gpu = uses_gpus(config.device)

    def room(threads: int) -> int:
        """Return how many runs the nodes hold, if idle."""
        ranks = [min(node.get("CPU", 0) // threads, node.get("GPU", 0) if on_gpu else cpus) for node in nodes]
        return int(sum(ranks)) // config.workers

    threads = config.threads or 1
    each = f"{threads} CPU core{'s' * (threads > 1)}" + " and a GPU" * on_gpu
    need = f"cluster.workers={config.workers} needs {each} for each rank"
    lower = "Lower cluster.workers" + " or cluster.threads" * (threads > 1)
    if not room(threads):
        raise CapacityError(
            f"{need}, but the cluster has {cpus} CPU cores and {gpus} GPUs. {lower}, or add nodes."
        )
    allowed = config.max_cores or cpus
    if config.workers * threads > allowed:
        raise CapacityError(f"{need}, but cluster.max_cores={allowed}. {lower}, or raise that.")
    free = ray.available_resources()
    free_cpus = min(int(free.get("CPU", 0)), allowed)
    free_ranks = min(free_cpus // threads, int(free.get("GPU", 0)) if on_gpu else cpus)
    at_once = max(1, min(runs, room(threads), free_ranks // config.workers))
    if config.threads is None:
        most = min(MOST_AUTOMATIC_THREADS, free_cpus // (at_once * config.workers))
        threads = max((count for count in range(1, most + 1) if room(count) >= at_once), default=1)
    return ResourceRequest(config.workers, threads, on_gpu, config.wait_seconds), at_once


class Placement:
    """A run's reserved share of the cluster. Releasing it ends its actors."""

    def __init__(self, request: ResourceRequest, purpose: str, group: Any = None) -> None:
        """Reserve the bundles, or take `group`, a placement group that already holds `request.bundles`."""
        self.request, self.purpose, self.name = request, purpose, f"{purpose}-{uuid.uuid4().hex[:6]}"
        self._group = group or placement_group(request.bundles, strategy="PACK", name=self.name)
        if not self._group.wait(request.wait_seconds):
            self.release()
            raise CapacityError(
                f"The cluster is busy: {request.workers} × {request.bundles[0]} did not come free within "
                f"cluster.wait_seconds={request.wait_seconds:g}."
            )

    def for_rank(self, rank: int) -> dict[str, Any]:
        """Return the Ray actor options of a trainer rank."""
        return self._options(f"rank-{rank}", rank, self.request.threads, 1 - SERVER_GPU_SHARE)

    def for_server(self) -> dict[str, Any]:
        """Return the Ray actor options of the server, which shares the first rank's bundle."""
        return self._options("server", 0, 0, SERVER_GPU_SHARE)

    def for_simulator(self) -> dict[str, Any]:
        """Return the Ray actor options of the simulator, which reserves no CPU or GPU."""
        return self._options("simulator", 0, 0, 0)

    def release(self) -> None:
        remove_placement_group(self._group)

    def _options(self, role: str, bundle: int, cpus: int, gpus: float) -> dict[str, Any]:
        return {
            "name": f"{self.name}/{role}",
            "num_cpus": cpus,
            "num_gpus": gpus if self.request.on_gpu else 0,
            "runtime_env": torch_environment(),
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group, bundle),
        }
