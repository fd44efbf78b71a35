"""Folders that actors on other nodes read and write, though they need share no disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from hashlib import sha256
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from cluster.errors import TrainingError
from cluster.shipping import running_ray

if TYPE_CHECKING:  # Checking a config imports this module, and should not wait for NumPy.
    import numpy as np

T = TypeVar("T")
SHARDS = ".shards"
"""The suffix of a folder that holds the ranks' shards of the file of the same stem."""
MESSAGE_BYTES = 2**27
"""About the most bytes of a model or a checkpoint that travel as one Ray object."""
MOST_COPIES = 2
"""How many folders of other nodes a node keeps a copy of."""


class Folder:
    """A folder of this machine, or `only` one file of it, that actors on any node can read and add to.

    A node that sees the same disk uses it directly. To any other, files travel in pieces.
    """

    def __init__(self, path: Path, only: str | None = None) -> None:
        self.path, self.only = path, only
        self._node: str | None = None

    @classmethod
    def empty(cls, path: Path) -> "Folder":
        """Make an empty folder in place of any that is at `path`, and share it."""
        rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        return cls(path).share()

    def share(self) -> "Folder":
        """Let other nodes reach it, if there may be any. Call this before the folder is sent to an actor."""
        if self._node is None and (ray := running_ray()):
            self._node, self._inode = ray.get_runtime_context().get_node_id(), self.path.stat().st_ino
            self._stamps = _stamps(self.path, self.only)
        return self

    def file(self, name: str) -> "Folder":
        """Return the same folder, narrowed to one file."""
        narrowed = copy(self)
        narrowed.only = name
        return narrowed

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """Yield the folder itself, or a copy on a node that lacks it. Of one file, that is temporary."""
        if self._is_here():
            yield self.path
        elif self.only:
            with TemporaryDirectory(prefix="evolvesim-") as scratch:
                self._fetch(self.only, Path(scratch))
                yield Path(scratch)
        else:
            with self._nodes_copy() as folder:
                yield folder

    @contextmanager
    def receiving(self) -> Iterator[Path]:
        """Yield a folder to write into. Its files are in this one by the end of the block."""
        if self._is_here():
            yield self.path
            return
        with TemporaryDirectory(prefix="evolvesim-") as scratch:
            yield Path(scratch)
            for file in filter(Path.is_file, Path(scratch).rglob("*")):
                for offset in range(0, file.stat().st_size or 1, MESSAGE_BYTES):
                    piece = _piece(file, offset)
                    self._there(_write, self.path / file.relative_to(scratch), offset, piece)

    @contextmanager
    def _nodes_copy(self) -> Iterator[Path]:
        """Yield the copy that this node's processes share. No other copy is made or deleted meanwhile."""
        context = running_ray().get_runtime_context()
        copies = Path(context.get_temp_dir(), context.get_session_name(), "evolvesim")
        copies.mkdir(0o700, exist_ok=True)
        origin = self._node, self.path, sorted(self._stamps.items())
        folder = copies / sha256(repr(origin).encode()).hexdigest()
        with FileLock(copies.with_suffix(".lock")):
            others = sorted(set(copies.iterdir()) - {folder}, key=lambda other: -other.stat().st_mtime)
            for stale in others[MOST_COPIES - 1 :]:
                rmtree(stale)
            folder.mkdir(exist_ok=True)
            folder.touch()
            for name, (size, _) in self._stamps.items():
                if not (folder / name).exists() or (folder / name).stat().st_size < size:
                    self._fetch(name, folder)
            yield folder

    def _fetch(self, name: str, folder: Path) -> None:
        stamp = self._stamps[name]
        with (folder / name).open("wb") as file:
            while file.tell() < stamp[0]:
                file.write(self._there(_read, self.path / name, stamp, file.tell()).data)

    def _is_here(self) -> bool:
        if not (ray := running_ray()) or self._node in (None, ray.get_runtime_context().get_node_id()):
            return True
        try:  # Another machine may have another folder of the same name.
            is_same = self.path.stat().st_ino == self._inode
            return is_same and all(stamp_of(self.path / name) == own for name, own in self._stamps.items())
        except OSError:
            return False

    def _there(self, function: Callable[..., T], *arguments: Any) -> T:
        ray = running_ray()
        node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(self._node, soft=False)
        return ray.get(ray.remote(num_cpus=0, scheduling_strategy=node)(function).remote(*arguments))


def stamp_of(file: Path) -> tuple[int, int]:
    """Return a file's size and time of change, which tell one version of it from another."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _stamps(folder: Path, only: str | None) -> dict[str, tuple[int, int]]:
    return {
        file.name: stamp_of(file)
        for file in ([folder / only] if only else folder.iterdir())
        if file.is_file()
    }


def _read(file: Path, stamp: tuple[int, int], offset: int) -> "np.ndarray":
    if not file.is_file() or stamp_of(file) != stamp:
        raise TrainingError(f"{file} has changed or gone since the command began")
    return _piece(file, offset)


def _piece(file: Path, offset: int) -> "np.ndarray":
    import numpy as np

    return np.fromfile(file, np.uint8, MESSAGE_BYTES, offset=offset)


def _write(file: Path, offset: int, piece: "np.ndarray") -> None:
    file.parent.mkdir(exist_ok=True)
    with file.open("r+b" if offset else "wb") as opened:
        opened.seek(offset)
        opened.write(piece.data)
