"""Having an autoscaler add nodes. Ray does not tell what it could add, so this asks, and watches."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental.internal_kv import _internal_kv_get
from ray.util.placement_group import placement_group, remove_placement_group

SECONDS_TO_REACT = 20
"""Four of the autoscaler's rounds. If it adds no node for so long, it has none to add."""
SECONDS_FOR_THE_FIRST, SECONDS_FOR_THE_REST = 30 * 60, 120
"""The longest waits for nodes that are starting. One that a cloud has no room for may never finish."""
MOST_RUNS = 64
Bundles = list[dict[str, float]]


def has_autoscaler() -> bool:
    """Tell whether the cluster can add nodes by itself."""
    # On a cluster of fixed nodes, the first version gives each node a type that is named after it.
    types = _first_versions_report().get("active_nodes", ())
    return is_autoscaler_v2(fetch_from_server=True) or any(not name.startswith("node_") for name in types)


def wait_for(groups: Sequence[Any], seconds: float) -> int:
    """Wait for placement groups, and return how many came. The `seconds` begin anew while nodes start."""
    waiting = [group.ready() for group in groups]
    deadline = time.monotonic() + seconds
    limit = time.monotonic() + max(seconds, SECONDS_FOR_THE_FIRST)
    while waiting and time.monotonic() < min(deadline, limit):
        came, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=min(seconds, 1))
        if came:
            limit = min(limit, time.monotonic() + SECONDS_FOR_THE_REST)
        if waiting and is_adding_nodes():
            deadline = time.monotonic() + seconds
    return len(groups) - len(waiting)


def scale_up(bundles: Bundles, runs: int, announce: Callable[[str], None]) -> None:
    """Have the cluster grow to hold `runs` sets of `bundles`, as far as it can. Nothing stays reserved."""
    groups = [placement_group(bundles) for _ in range(min(runs, MOST_RUNS))]
    try:
        if all(group.wait(2) for group in groups):
            return
        announce(
            f"Waiting for the cluster's autoscaler to add nodes: {len(groups) * len(bundles)} × {bundles[0]}."
        )
        wait_for(groups, SECONDS_TO_REACT)
    finally:
        for group in groups:
            remove_placement_group(group)
        while any(name.endswith(group.id.hex()) for name in ray.available_resources() for group in groups):
            time.sleep(0.1)  # Until then, their resources would count as taken.


def is_adding_nodes() -> bool:
    """Tell whether the autoscaler is starting a node."""
    if is_autoscaler_v2(fetch_from_server=True):
        status = vars(get_cluster_status(ray.get_runtime_context().gcs_address))
    else:
        status = _first_versions_report()
    return bool(status.get("pending_nodes") or status.get("pending_launches"))


def _first_versions_report() -> dict[str, Any]:
    # Private, but Ray's only public view of its first autoscaler is the text that `ray status` prints.
    return json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report") or {}
