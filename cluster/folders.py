"""Folders that actors on other nodes read and write, though they need share no disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from hashlib import sha256
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from cluster.errors import TrainingError
from cluster.shipping import pinned_to, running_ray

if TYPE_CHECKING:  # Checking a config imports this module, and should not wait for NumPy.
    import numpy as np

T = TypeVar("T")
Stamp = tuple[int, int]
"""A file's time of change and size, which tell one version of it from another."""
SHARDS = ".shards"
"""The suffix of a folder that holds the ranks' shards of the file of the same stem."""
MESSAGE_BYTES = 2**27
"""About the most bytes of a model or a checkpoint that travel as one Ray object."""
MOST_COPIES = 2
"""How many folders of other nodes a node keeps a copy of."""


class Folder:
    """A folder of this machine that actors on any node can read and add to.

    A node that sees the same disk uses it directly. To any other, files travel in pieces.

    Args:
        path: The folder.
        only: The name of the one file in it that is meant, or None for all.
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
            self._node = ray.get_runtime_context().get_node_id()
            self._inode = self.path.stat().st_ino
            files = [self.path / self.only] if self.only else self.path.iterdir()
            self._stamps = {file.name: _stamp(file) for file in files if file.is_file()}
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
                _download(
                    self._node, self.path / self.only, self._stamps[self.only], Path(scratch, self.only)
                )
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
            NodeMirror(self._node, self.path).send(Path(scratch))

    @contextmanager
    def working_copy(self) -> Iterator[tuple[Path, Callable[[], None]]]:
        """Yield a folder to work in as if it were this one, and a function that sends the changes here.

        They are also sent at the end of the block. Nothing else may write to this folder meanwhile.
        """
        if self._is_here():
            yield self.path, lambda: None
            return
        mirror = NodeMirror(self._node, self.path)
        with TemporaryDirectory(prefix="evolvesim-") as scratch:
            mirror.fetch(Path(scratch))
            try:
                yield Path(scratch), lambda: mirror.send(Path(scratch))
            finally:
                mirror.send(Path(scratch))

    @contextmanager
    def _nodes_copy(self) -> Iterator[Path]:
        """Yield the copy that this node's processes share. No other copy is made or deleted meanwhile."""
        context = running_ray().get_runtime_context()
        copies = Path(context.get_temp_dir(), context.get_session_name(), "evolvesim")
        copies.mkdir(0o700, exist_ok=True)
        origin = repr((self._node, self.path, sorted(self._stamps.items())))
        folder = copies / sha256(origin.encode()).hexdigest()
        with FileLock(copies.with_suffix(".lock")):
            others = sorted(set(copies.iterdir()) - {folder}, key=lambda other: -other.stat().st_mtime)
            for stale in others[MOST_COPIES - 1 :]:
                rmtree(stale)
            folder.mkdir(exist_ok=True)
            folder.touch()
            for name, stamp in self._stamps.items():
                if not (folder / name).exists() or (folder / name).stat().st_size < stamp[1]:
                    _download(self._node, self.path / name, stamp, folder / name)
            yield folder

    def _is_here(self) -> bool:
        ray = running_ray()
        if not ray or self._node in (None, ray.get_runtime_context().get_node_id()):
            return True
        try:  # Another machine may have another folder of the same name.
            is_same = self.path.stat().st_ino == self._inode
            return is_same and all(_stamp(self.path / name) == stamp for name, stamp in self._stamps.items())
        except OSError:
            return False


class Mirror(ABC):
    """A copy elsewhere of a directory of this machine, which is kept up to date by sending what changed."""

    def __init__(self) -> None:
        self._sent: dict[str, Stamp] = {}

    def fetch(self, directory: Path) -> None:
        """Fill `directory` from the copy. The files are private, since they may hold users' text."""
        for name in self.names():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).touch(0o600)
            self._get(name, directory / name)
            self._sent[name] = _stamp(directory / name)

    def send(self, directory: Path) -> None:
        """Make the copy like `directory`.

        Files go in the order in which they were written, and deletions last. So a copy that is cut short
        still has a whole checkpoint.
        """
        stamps = _stamps_under(directory)
        for name in sorted(stamps, key=stamps.__getitem__):
            try:
                if self._sent.get(name) != stamps[name]:
                    self._put(directory / name, name)
                    self._sent[name] = stamps[name]
            except FileNotFoundError:
                if (directory / name).exists():  # Otherwise it was deleted meanwhile.
                    raise
        for name in set(self._sent) - set(stamps):
            with suppress(FileNotFoundError):
                self._delete(name)
            del self._sent[name]

    @abstractmethod
    def names(self) -> list[str]:
        """Return the relative path of each file in the copy."""

    @abstractmethod
    def _get(self, name: str, file: Path) -> None: ...

    @abstractmethod
    def _put(self, file: Path, name: str) -> None: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...


class NodeMirror(Mirror):
    """A mirror in a folder of another Ray node."""

    def __init__(self, node: str | None, path: Path) -> None:
        super().__init__()
        self._node, self._path = node, path

    def names(self) -> list[str]:
        self._stamps = _on_node(self._node, _stamps_under, self._path)
        return list(self._stamps)

    def _get(self, name: str, file: Path) -> None:
        _download(self._node, self._path / name, self._stamps[name], file)

    def _put(self, file: Path, name: str) -> None:
        status = file.stat()
        for offset in range(0, status.st_size or 1, MESSAGE_BYTES):
            _on_node(self._node, _write, self._path / name, status, offset, _piece(file, offset))

    def _delete(self, name: str) -> None:
        _on_node(self._node, _remove, self._path / name)


def _on_node(node: str | None, function: Callable[..., T], *arguments: Any) -> T:
    ray = running_ray()
    return ray.get(ray.remote(**pinned_to(node))(function).remote(*arguments))


def _download(node: str | None, source: Path, stamp: Stamp, target: Path) -> None:
    with target.open("wb") as file:
        while file.tell() < stamp[1]:
            file.write(_on_node(node, _read, source, stamp, file.tell()).data)


def _stamp(file: Path) -> Stamp:
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _stamps_under(directory: Path) -> dict[str, Stamp]:
    stamps = {}
    for folder, _, names in os.walk(directory):
        for file in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):  # It was deleted meanwhile.
                stamps[file.relative_to(directory).as_posix()] = _stamp(file)
    return stamps


def _read(file: Path, stamp: Stamp, offset: int) -> "np.ndarray":
    if not file.is_file() or _stamp(file) != stamp:
        raise TrainingError(f"{file} has changed or gone since the command began")
    return _piece(file, offset)


def _piece(file: Path, offset: int) -> "np.ndarray":
    import numpy as np

    return np.fromfile(file, np.uint8, MESSAGE_BYTES, offset=offset)


def _write(file: Path, source: os.stat_result, offset: int, piece: "np.ndarray") -> None:
    """Write a piece of a file under another name, so that a reader never meets half of it."""
    draft = file.with_name(f"{file.name}.draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.touch(source.st_mode & 0o777)
    with draft.open("ab" if offset else "wb") as opened:
        opened.write(piece.data)
    if offset + MESSAGE_BYTES >= source.st_size:
        draft.replace(file)


def _remove(file: Path) -> None:
    file.unlink(missing_ok=True)
    with suppress(OSError):  # It holds other files.
        file.parent.rmdir()
