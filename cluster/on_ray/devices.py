"""Finding out whether torch can train on the GPUs that Ray counts, which include graphics of any make."""

from functools import cache

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.local import problem_here, takes_gpus
from cluster.on_ray.remote import fetch


def uses_gpus(device: str) -> bool:
    """Tell whether ranks go on GPUs, given the value of `cluster.device`."""
    return takes_gpus(device, lambda: gpu_problem() if gpu_nodes() else "Ray finds no GPU")


def gpu_problem() -> str:
    """Return why torch cannot use some node's GPUs, or nothing if it can use all that there are."""
    for node, host in gpu_nodes().items():
        if problem := _problem_on(node):
            return f"torch cannot use the GPU of {host}: {problem}"
    return ""


def gpu_nodes() -> dict[str, str]:
    """Return the host name of each node that has a GPU, by its id."""
    return {
        node["NodeID"]: node["NodeManagerHostname"]
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("GPU")
    }


@cache
def _problem_on(node: str) -> str:
    # Its process ends with the call, and so gives the GPU's memory back.
    probe = ray.remote(num_cpus=0, max_calls=1)(problem_here)
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    return fetch(probe.options(scheduling_strategy=here).remote())
