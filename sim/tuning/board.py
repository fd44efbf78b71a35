"""The actor through which trials on any node reach the sweep's directory, since they share no disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.shipping import Files
from sim.results.directory import write_whole
from sim.tuning.ledger import CHECKPOINT, trial_directory


@dataclass(frozen=True)
class Assignment:
    """References, so that the board need not import what they hold."""

    recipe: ray.ObjectRef
    setup: ray.ObjectRef


class Board:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._assignments: dict[int, Assignment] = {}

    def assign(self, number: int, assignment: Assignment) -> None:
        self._assignments[number] = assignment

    def take(self, number: int) -> tuple[Assignment, np.ndarray | None]:
        """A trial's assignment, and the bytes of its checkpoint if it has one."""
        file = trial_directory(self._directory, number) / CHECKPOINT
        return self._assignments[number], np.fromfile(file, np.uint8) if file.exists() else None

    def forget(self, number: int) -> None:
        self._assignments.pop(number, None)

    def store(self, number: int, files: Files) -> None:
        folder = trial_directory(self._directory, number)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content.data)


def open_board(directory: Path) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(Board).options(num_cpus=0, scheduling_strategy=here).remote(directory)
