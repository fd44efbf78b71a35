"""Values and folders that travel between nodes, which need share no disk."""

import os
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")
Files = Mapping[str, np.ndarray]
"""File contents by name. Arrays, since Ray moves those without a copy."""


def pack(folder: Path, only: str | None = None) -> Files:
    """Read the files directly in `folder`, or `only` the one of that name."""
    files = [folder / only] if only else folder.iterdir()
    return {file.name: np.fromfile(file, np.uint8) for file in files if file.is_file()}


def unpack(files: Files, folder: Path) -> None:
    """Write what `pack` read into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.data)


def running_ray() -> Any:
    """Return the `ray` module if this process is connected to Ray, and otherwise None."""
    ray = sys.modules.get("ray")
    return ray if ray and ray.is_initialized() else None


class Stored(Generic[T]):
    """A large value that is cheap to send: it lies in Ray's object store, if Ray runs."""

    def __init__(self, value: T) -> None:
        ray = running_ray()
        self._value: Any = ray.put(value) if ray else value
        self._is_reference = ray is not None

    def get(self) -> T:
        return running_ray().get(self._value) if self._is_reference else self._value


class Folder:
    """A folder of this machine, or `only` one file of it, that actors on any node can read."""

    def __init__(self, path: Path, only: str | None = None) -> None:
        self.path, self.only, self._host = path, only, socket.gethostname()
        self._files: Stored[Files] | None = None

    def share(self) -> None:
        """Let other nodes read it, if there may be any. Call this before the folder is sent to an actor."""
        ray, may_grow = running_ray(), "RAY_ADDRESS" in os.environ
        if self._files is None and ray and (may_grow or len(ray.nodes()) > 1):
            self._files = Stored(pack(self.path, self.only))

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """Yield the folder itself, or a temporary copy on a node that lacks it."""
        if self._files is None or (
            socket.gethostname() == self._host and (self.path / (self.only or "")).exists()
        ):
            yield self.path
            return
        with TemporaryDirectory(prefix="evolvesim-") as copy:
            unpack(self._files.get(), Path(copy))
            yield Path(copy)
