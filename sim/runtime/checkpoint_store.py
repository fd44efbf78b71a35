"""A run's checkpoints: what one holds beside its version, when one is due, and which to go on from."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cluster.folders import Folder
from cluster.training.snapshot import DamagedError
from sim.results.storage.directory import CHECKPOINTS
from sim.results.storage.migrations import move_trial_checkpoint
from sim.results.writer import RunTotals
from sim.runtime.deployment.state import DeploymentState
from sim.runtime.observer import Observer
from sim.runtime.versions.store import StoredVersion, VersionStore, episode_name
from strategies import Answer

WORK_FOR_EACH_SECOND_OF_SAVING = 32


@dataclass(frozen=True)
class Progress:
    """A run's position between two episodes, which is the `progress` of a checkpoint's version.

    It holds no random generator: each is seeded anew by its purpose and episode.
    """

    episode: int
    fingerprints: dict[str, Any]
    baseline: dict[str, Answer]
    deployment: DeploymentState
    totals: RunTotals
    sizes: dict[str, int]
    """The bytes that each of the run's growing tables had."""
    cached_answers: dict[str, Answer]
    """The live version's answers, saved so that a resumed run batches and rounds as the first did."""


class CheckpointStore:
    """A run's last two checkpoints, and the schedule on which they are saved.

    Args:
        directory: The run's folder.
        every: The episodes between two checkpoints: 0 for none, and None to go by the time that one takes.
        observer: Is warned of damaged ones.
        minutes: If given, the work between two checkpoints, in place of `every`.
    """

    def __init__(
        self, directory: Path, every: int | None, observer: Observer, minutes: float | None = None
    ) -> None:
        self._directory, self._observer, self._minutes = directory, observer, minutes
        self._every = every if minutes is None else None
        self._store = VersionStore(directory / CHECKPOINTS)
        self._episode = 0
        self._next_time = time.monotonic() + 60 * (minutes or 0)

    def latest(self) -> StoredVersion | None:
        """Return the newest checkpoint that is whole, or None. Set damaged ones aside, with a warning."""
        self._episode = 0
        move_trial_checkpoint(self._directory)
        for name in reversed(self._store.names()):
            try:
                checkpoint = self._load(name)
            except DamagedError as error:
                file = self._store.file(name)
                file.replace(file.with_suffix(".damaged"))
                fallback = "the one before" if self._store.names() else "the start of the run"
                self._observer.warn(f"The checkpoint {file} {error}. Going back to {fallback}.")
            else:
                self._episode = checkpoint.progress.episode
                return checkpoint
        return None

    def save_if_due(self, episode: int, take: Callable[[Folder], StoredVersion | None]) -> None:
        """If a checkpoint is due, give `take` a folder for the shards, and save any that it returns."""
        started = time.monotonic()
        is_due = (
            started >= self._next_time if self._every is None else 0 < self._every <= episode - self._episode
        )
        if not is_due:
            return
        try:
            if self._store.save(episode_name(episode), take):
                now = time.monotonic()
                self._episode = episode
                pause = WORK_FOR_EACH_SECOND_OF_SAVING * (now - started)
                self._next_time = now + (pause if self._minutes is None else 60 * self._minutes)
        finally:
            self._store.keep_only(self._store.names()[-2:])

    def _load(self, name: str) -> StoredVersion:
        checkpoint = self._store.load(name)
        progress = TypeAdapter(Progress).validate_python(checkpoint.progress)
        for table, size in progress.sizes.items():
            if not (self._directory / table).is_file() or (self._directory / table).stat().st_size < size:
                raise DamagedError(f"counts on rows that {table} has lost")
        return replace(checkpoint, progress=progress)
