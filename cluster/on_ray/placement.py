"""Fitting runs onto the cluster's CPUs and GPUs."""

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from cluster.config import MOST_AUTOMATIC_THREADS, ClusterConfig
from cluster.errors import CapacityError
from cluster.on_ray.autoscaler import has_autoscaler, scale_up, wait_for
from cluster.on_ray.devices import gpu_nodes, uses_gpus
from cluster.on_ray.remote import fetch_all
from cluster.process.environment import worker_secrets, worker_variables

SERVER_GPU_SHARE = 0.25


@dataclass(frozen=True)
class ResourceRequest:
    """The resources of one run: a bundle for each rank.

    The server shares the first, since they take turns.
    """

    workers: int
    threads: int
    on_gpu: bool
    wait_seconds: float
    variables: dict[str, str] = field(default_factory=worker_variables)
    """The command's own environment variables that its actors get."""
    secrets: dict[str, str] = field(default_factory=worker_secrets, repr=False)

    @property
    def bundles(self) -> list[dict[str, float]]:
        return [{"CPU": self.threads} | ({"GPU": 1} if self.on_gpu else {}) for _ in range(self.workers)]


def grow_for(config: ClusterConfig, runs: int, announce: Callable[[str], None]) -> None:
    """Have the cluster's autoscaler, if it has one, add the nodes for `runs` at once, and wait for them."""
    if not has_autoscaler():
        return
    threads = config.threads or 1
    runs = min(runs, config.max_cores // (threads * config.workers)) if config.max_cores else runs

    def ask_for(on_gpu: bool) -> None:
        request = ResourceRequest(config.workers, threads, on_gpu, config.wait_seconds)
        scale_up(request.bundles, runs, announce)

    if config.device != "cpu":
        ask_for(on_gpu=True)
    if not uses_gpus(config.device):
        if config.device == "auto" and not gpu_nodes():
            announce(
                "Running on the CPU, since the autoscaler added no GPU. cluster.device=cpu saves that wait."
            )
        ask_for(on_gpu=False)


def fit(config: ClusterConfig, runs: int = 1) -> tuple[ResourceRequest, int]:
    """Return what each run takes, and how many of `runs` to hold at once."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = int(sum(node.get("CPU", 0) for node in nodes))
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    on_gpu = uses_gpus(config.device)

    def room(threads: int) -> int:
        """Return how many runs the nodes hold, if idle."""
        ranks = [min(node.get("CPU", 0) // threads, node.get("GPU", 0) if on_gpu else cpus) for node in nodes]
        return int(sum(ranks)) // config.workers

    threads = config.threads or 1
    per_rank = f"{threads} CPU cores" if threads > 1 else "1 CPU core"
    if on_gpu:
        per_rank += " and a GPU"
    need = f"cluster.workers={config.workers} needs {per_rank} for each rank"
    lower = "Lower cluster.workers or cluster.threads" if threads > 1 else "Lower cluster.workers"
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


def in_rank_order(nodes: Sequence[str], gpus: Sequence[str]) -> list[int]:
    """Return the indices of bundles by node, from the first one's on, and then by GPU.

    Args:
        nodes: Each bundle's node.
        gpus: Each bundle's GPU, as a number or a UUID.
    """
    return sorted(range(len(nodes)), key=lambda index: (nodes.index(nodes[index]), gpus[index].zfill(8)))


class Placement:
    """A run's reserved share of the cluster. Releasing it ends its actors."""

    def __init__(self, request: ResourceRequest, purpose: str, group: Any = None) -> None:
        """Reserve the bundles, or take `group`, a placement group that already holds `request.bundles`."""
        self.request = request
        self.purpose = purpose
        self.name = f"{purpose}-{uuid.uuid4().hex[:6]}"
        self._group = group or placement_group(request.bundles, strategy="PACK", name=self.name)
        if not wait_for([self._group], request.wait_seconds):
            self.release()
            raise CapacityError(
                f"The cluster is busy: {request.workers} × {request.bundles[0]} did not come free within "
                f"cluster.wait_seconds={request.wait_seconds:g}."
            )

    def start_rank(self, kind: type, rank: int, *arguments: Any) -> Any:
        """Start a trainer rank in its own bundle, and return its actor."""
        return self._start(
            kind, arguments, f"rank-{rank}", rank, cpus=self.request.threads, gpus=1 - SERVER_GPU_SHARE
        )

    def start_server(self, kind: type, *arguments: Any) -> Any:
        """Start the server, which shares the first rank's bundle, and return its actor."""
        return self._start(kind, arguments, "server", gpus=SERVER_GPU_SHARE)

    def start_simulator(self, kind: type) -> Any:
        """Start the simulator, which reserves no CPU or GPU, and return its actor."""
        return self._start(kind, (), "simulator")

    def start_replica(self, kind: type, place: int, *arguments: Any) -> Any:
        """Start a replica outside the reservation, and return its actor. Places go round the nodes.

        It takes a GPU of its own if the run uses any. Like the server, it reserves no CPU.
        """
        nodes = sorted(
            node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        )
        there = NodeAffinitySchedulingStrategy(nodes[place % len(nodes)], soft=True)
        # Ray puts an actor that asks for no resource at all on a random node.
        options: dict[str, Any] = {"num_cpus": 0, "memory": 1, "scheduling_strategy": there}
        if self.request.on_gpu:
            options |= {"num_gpus": 1, "scheduling_strategy": "SPREAD"}
        actor = self._actor(kind, arguments, f"replica-{uuid.uuid4().hex[:6]}", options)
        if not ray.wait([actor.__ray_ready__.remote()], timeout=self.request.wait_seconds)[0]:
            ray.kill(actor)
            raise CapacityError(
                f"A replica found no room within cluster.wait_seconds={self.request.wait_seconds:g}. "
                "Lower serve.replicas, or add nodes."
            )
        return actor

    def release(self) -> None:
        remove_placement_group(self._group)

    @cached_property
    def _bundles(self) -> list[int]:
        """Each rank's bundle. NCCL expects a node's ranks to follow one another, in the order of its GPUs."""
        bundles = range(self.request.workers)
        if len(bundles) == 1:
            return [0]
        nodes = placement_group_table(self._group)["bundles_to_node_id"]
        gpus: list[list[str]] = [[] for _ in bundles]
        if self.request.on_gpu:
            probe = ray.remote(num_cpus=0, num_gpus=SERVER_GPU_SHARE)(
                lambda: list(map(str, ray.get_gpu_ids()))
            )
            within = partial(PlacementGroupSchedulingStrategy, self._group)
            gpus = fetch_all(
                [probe.options(scheduling_strategy=within(bundle)).remote() for bundle in bundles]
            )
        return in_rank_order([nodes[bundle] for bundle in bundles], ["".join(ids) for ids in gpus])

    def _start(
        self,
        kind: type,
        arguments: tuple[Any, ...],
        role: str,
        rank: int = 0,
        cpus: int = 0,
        gpus: float = 0,
    ) -> Any:
        options = {
            "num_cpus": cpus,
            "num_gpus": gpus if self.request.on_gpu else 0,
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group, self._bundles[rank]),
        }
        return self._actor(kind, arguments, role, options)

    def _actor(self, kind: type, arguments: tuple[Any, ...], role: str, options: dict[str, Any]) -> Any:
        named = {"name": f"{self.name}/{role}", "runtime_env": {"env_vars": self.request.variables}}
        actor = ray.remote(kind).options(**named, **options).remote(*arguments)
        actor.__ray_call__.remote(lambda _, secrets: os.environ.update(secrets), self.request.secrets)
        return actor
