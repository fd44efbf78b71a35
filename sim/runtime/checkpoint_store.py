"""A run's latest two checkpoints, on disk."""

import time
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file

from sim.core.files import DRAFT, flush, follow_umask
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
                checkpoint.check_tables(self._folder.parent)
            except DamagedError as error:
                file.replace(file.with_suffix(".damaged"))
                fallback = "the one before" if self._files() else "the start of the run"
                self._observer.warn(f"The checkpoint {file} {error}. Going back to {fallback}.")
            else:
                self._episode = checkpoint.progress.episode
                return checkpoint
        return None

    def save_if_due(self, episode: int, take: Callable[[], Checkpoint | None]) -> None:
        """Save what `take` returns, if a checkpoint is due and it returns one."""
        started = time.monotonic()
        is_due = (
            started >= self._next_time if self._every is None else 0 < self._every <= episode - self._episode
        )
        if is_due and (checkpoint := take()):
            self._write(checkpoint, self._folder / f"episode-{episode:06}.safetensors")
            now = time.monotonic()
            self._episode, self._next_time = episode, now + WORK_FOR_EACH_SECOND_OF_SAVING * (now - started)

    def _write(self, checkpoint: Checkpoint, file: Path) -> None:
        self._folder.mkdir(exist_ok=True)
        draft = self._folder / DRAFT
        try:
            save_file(checkpoint.tensors(), draft)
            follow_umask(draft)
            flush(draft)
            draft.replace(file)
        except SafetensorError as error:
            raise OSError(None, str(error).rpartition(": ")[2], str(file)) from error
        finally:
            draft.unlink(missing_ok=True)
        flush(self._folder)
        for stale in set(self._folder.iterdir()) - set(self._files()[-2:]):
            stale.unlink()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("episode-*.safetensors"))
