"""The actor through which trials on any node reach the sweep's directory, since they share no disk."""

from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.folders import SHARDS, Folder
from cluster.shipping import Files, pack
from sim.core.files import settle, write_whole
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

    def take(self, number: int) -> tuple[Assignment, Files, dict[str, Folder]]:
        """Return a trial's assignment and, if it has a checkpoint, that, its tables and its shards."""
        folder = trial_directory(self._directory, number)
        names = (CHECKPOINT, *GROWING) if (folder / CHECKPOINT).exists() else ()
        files = {name: content for only in names for name, content in pack(folder, only).items()}
        shards = {path.name: Folder(path).share() for path in folder.glob(f"*{SHARDS}")}
        return self._assignments[number], files, shards

    def new_shards(self, number: int, episode: int) -> Folder:
        """Return an empty folder for the shards of a trial's next checkpoint."""
        return Folder.empty(trial_directory(self._directory, number) / shards_name(episode))

    def store_checkpoint(self, number: int, episode: int, files: Files) -> None:
        """Write a checkpoint whose shards are there, and delete the shards of the others."""
        folder = trial_directory(self._directory, number)
        settle(*(folder / shards_name(episode)).iterdir())
        self.store(number, files)
        for stale in set(folder.glob(f"*{SHARDS}")) - {folder / shards_name(episode)}:
            rmtree(stale, ignore_errors=True)

    def forget(self, number: int) -> None:
        """Drop the assignment of a trial that is over."""
        self._assignments.pop(number, None)

    def store(self, number: int, files: Files) -> None:
        """Write a trial's files into its directory."""
        folder = trial_directory(self._directory, number)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content.data)


def shards_name(episode: int) -> str:
    """Return the name of a checkpoint's shards. It sorts, and so is mirrored, before the checkpoint."""
    return f"checkpoint-{episode:06}{SHARDS}"


def open_trial_store(directory: Path) -> Any:
    """Start a `TrialStore` on this node, and return its actor handle."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(TrialStore).options(num_cpus=0, scheduling_strategy=here).remote(directory)
