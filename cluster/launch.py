"""Launching trainer ranks, in this process or on Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from cluster.config import ClusterConfig
from cluster.handles import Handle
from cluster.local import local_rank, local_resources
from cluster.rank import Rank


@contextmanager
def open_ranks(config: ClusterConfig, purpose: str, seconds: float | None = None) -> Iterator[Handle[Rank]]:
    """Yield ranks for work that needs no server. On Ray, a call may take up to `seconds`."""
    if config.local:
        with local_rank(*local_resources(config)) as rank:
            yield rank
        return
    from cluster.on_ray.placement import Placement, fit  # A local run does without Ray's import.
    from cluster.on_ray.ray_ranks import ray_ranks

    placement = Placement(fit(config)[0], purpose)
    try:
        yield ray_ranks(placement, seconds=seconds)
    finally:
        placement.release()
