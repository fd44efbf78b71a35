"""A run's latest two checkpoints, on disk."""

import time
from collections.abc import Callable
from pathlib import Path
from shutil import rmtree

from cluster.folders import SHARDS, Folder
from cluster.shards import save_tensors
from sim.core.files import DRAFT, flush, settle
from sim.results.directory import CHECKPOINTS
from sim.runtime.checkpoint import Checkpoint, DamagedError
from sim.runtime.observer import Observer

WORK_FOR_EACH_SECOND_OF_SAVING = 32


class CheckpointStore:
    """The folder of a run's checkpoints, and the schedule on which they are saved."""

    def __init__(self, directory: Path, every: int | None, observer: Observer) -> None:
        self._folder, self._every, self._observer = directory / CHECKPOINTS, every, observer
        self._episode, self._next_time = 0, 0.0

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is whole, or None. Set damaged ones aside, with a warning."""
        self._episode = 0
        for file in reversed(self._files()):
            try:
                checkpoint = Checkpoint.from_bytes(file.read_bytes())
                checkpoint = checkpoint.checked(self._folder.parent, Folder(file.with_suffix(SHARDS)))
            except DamagedError as error:
                file.replace(file.with_suffix(".damaged"))
                fallback = "the one before" if self._files() else "the start of the run"
                self._observer.warn(f"The checkpoint {file} {error}. Going back to {fallback}.")
            else:
                self._episode = checkpoint.progress.episode
                return checkpoint
        return None

    def save_if_due(self, episode: int, take: Callable[[Folder], Checkpoint | None]) -> None:
        """If a checkpoint is due, give `take` a folder for the shards, and save any that it returns."""
        started = time.monotonic()
        if not (
            started >= self._next_time if self._every is None else 0 < self._every <= episode - self._episode
        ):
            return
        file = self._folder / f"episode-{episode:06}.safetensors"
        try:
            if checkpoint := take(Folder.empty(file.with_suffix(SHARDS))):
                self._write(checkpoint, file)
                now = time.monotonic()
                self._episode, self._next_time = (
                    episode,
                    now + WORK_FOR_EACH_SECOND_OF_SAVING * (now - started),
                )
        finally:
            self._keep_last_two()

    def _write(self, checkpoint: Checkpoint, file: Path) -> None:
        draft, shards = self._folder / DRAFT, file.with_suffix(SHARDS)
        save_tensors(checkpoint.tensors(), draft, shown_as=file)
        settle(*shards.iterdir(), draft)
        flush(shards)
        draft.replace(file)
        flush(self._folder)

    def _keep_last_two(self) -> None:
        kept = {file.with_suffix(suffix) for file in self._files()[-2:] for suffix in (file.suffix, SHARDS)}
        for stale in set(self._folder.iterdir()) - kept:
            if stale.is_dir():
                rmtree(stale, ignore_errors=True)  # After a failure, a rank may still be writing there.
            else:
                stale.unlink()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("episode-*.safetensors"))
