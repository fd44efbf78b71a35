"""Claiming a directory for results, without ever overwriting one."""

import itertools
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sim.core.errors import InputError
from sim.core.files import DRAFT, REQUESTS, flush

CONFIG_FILE = "config.yaml"
LOG = "run.log"
REPORT = "report.html"
SUMMARY = "summary.json"
ERROR_LOG = "error.log"
LOCK = ".lock"
BESIDE = "beside"
CHECKPOINTS = "checkpoints"
VERSIONS, BASE_ANSWERS = "versions", "base_answers.json"
MODEL, ADAPTER, MODEL_CARD = "model", "adapter", "README.md"
STRATEGY_STATE = "strategy.safetensors"
SOURCES = "sources.jsonl"
LATER_QUERIES = "later.jsonl"
GROWING = ("metrics.csv", "queries.jsonl", "serving.jsonl", "updates.jsonl", "events.jsonl", SOURCES)
"""The tables that a run appends to. A checkpoint holds a position in each."""


class Saved:
    """A directory of results, opened for reading."""

    def __init__(self, path: str | Path, marker: str, kind: str) -> None:
        """Open `path`, which must have the file `marker`, as every `kind` does."""
        self.path = Path(path).expanduser().absolute()
        if not (self.path / marker).is_file():
            raise InputError(f"{self.path} is not a {kind}: it has no {marker}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"


@contextmanager
def new_directory(out: str | Path | None, name: str) -> Iterator[Path]:
    """Yield `out`, if new or empty, or without it a new folder.

    Refused input or an early Ctrl-C leaves nothing in it.
    """
    existed = out is not None and Path(out).expanduser().exists()
    directory = claim(out, name)
    try:
        yield directory
    except (InputError, KeyboardInterrupt, SystemExit):
        files = list(directory.iterdir())
        # With more files than these, there are results to keep.
        if all(file.name in (CONFIG_FILE, LOG, SUMMARY) for file in files):
            for file in files:
                file.unlink()
            if not existed:
                directory.rmdir()
        raise


@contextmanager
def alone_in(directory: Path) -> Iterator[None]:
    """Keep other processes from resuming in `directory` meanwhile. The lock ends with its process."""
    lock = FileLock(directory / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another process is working in {directory}. Wait for it, or stop it.") from error
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def claim(out: str | Path | None, name: str) -> Path:
    """Take `out`, which must be new or empty, or without it a new folder named after the time and `name`."""
    if is_uri(out):
        raise InputError(f"--out {out} is a URI, which only `sweep` takes. Give a folder.")
    try:
        if out is None:
            stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{slug(name)}"
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            return next(filter(_take, (_default_parent() / name for name in names)))
        directory = Path(out).expanduser().absolute()
        if not _take(directory):
            if (directory / LOCK).exists():
                with alone_in(directory):  # If it is in use, that is the better message.
                    pass
            raise InputError(
                f"{directory} already exists, and is never overwritten. Give --out a new folder"
                + (", or add --resume." if (directory / SUMMARY).exists() else ".")
            )
        return directory
    except OSError as error:
        raise InputError(f"Cannot write results to {error.filename}: {error.strerror}.") from error


def is_blank(directory: Path) -> bool:
    """Tell whether it holds nothing but what a command leaves when it is killed at its very start."""
    if not directory.is_dir():
        return False
    names = {file.name for file in directory.iterdir() if file.name != CONFIG_FILE or file.stat().st_size}
    return names <= {LOCK, LOG, REQUESTS, SUMMARY + DRAFT}


def is_uri(out: str | Path | None) -> bool:
    return isinstance(out, str) and bool(re.match(r"\w+://", out))


def drop_checkpoints(directory: Path) -> None:
    """Delete the checkpoints of a completed run, once its results are safe on disk."""
    if (directory / CHECKPOINTS).exists():
        for path in (*directory.glob("*/*"), *directory.iterdir(), directory):
            flush(path)
        shutil.rmtree(directory / CHECKPOINTS)


def move_aside(directory: Path) -> None:
    """Rename `directory` to make room for another try, and so keep the last."""
    if directory.exists():
        names = (directory.with_name(f"{directory.name}.try-{number}") for number in itertools.count(1))
        directory.rename(next(name for name in names if not name.exists()))


def slug(strategy: str) -> str:
    """Return a strategy as a file name: without the folders of its files, and without odd characters."""
    return re.sub(r"[^\w+@.-]", "_", re.sub(r"[^+]*:", "", strategy))[:80].lstrip(".")


def _take(directory: Path) -> bool:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        return False
    directory.mkdir(parents=True, exist_ok=True)
    try:
        # Atomic, so only one of two racing processes gets it.
        (directory / CONFIG_FILE).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _default_parent() -> Path:
    # With --working-dir, a Ray job runs in a copy that Ray deletes.
    in_ray_copy = "runtime_resources" in Path.cwd().parts
    return Path.home() / "evolvesim-runs" if in_ray_copy else Path.cwd() / "runs"
