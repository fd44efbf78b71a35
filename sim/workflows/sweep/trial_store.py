"""The actor through which trials on any node reach the sweep's directory, since they share no disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.shipping import Files, pack
from sim.core.files import write_whole
from sim.results.directory import GROWING
from sim.results.sweep_state import CHECKPOINT, trial_directory


@dataclass(frozen=True)
class Assignment:
    """A trial's config and assets, as references, so that the store need not import what they hold."""

    resolved: ray.ObjectRef
    assets: ray.ObjectRef


class TrialStore:
    """The actor that hands trials their assignments, and writes their files into the sweep's directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._assignments: dict[int, Assignment] = {}

    def assign(self, number: int, assignment: Assignment) -> None:
        self._assignments[number] = assignment

    def take(self, number: int) -> tuple[Assignment, Files]:
        """Return a trial's assignment and, if it has a checkpoint, that and its tables."""
        folder = trial_directory(self._directory, number)
        names = (CHECKPOINT, *GROWING) if (folder / CHECKPOINT).exists() else ()
        files = {name: content for only in names for name, content in pack(folder, only).items()}
        return self._assignments[number], files

    def forget(self, number: int) -> None:
        """Drop the assignment of a trial that is over."""
        self._assignments.pop(number, None)

    def store(self, number: int, files: Files) -> None:
        """Write a trial's files into its directory."""
        folder = trial_directory(self._directory, number)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content.data)


def open_trial_store(directory: Path) -> Any:
    """Start a `TrialStore` on this node, and return its actor handle."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(TrialStore).options(num_cpus=0, scheduling_strategy=here).remote(directory)
