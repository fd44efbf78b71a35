"""Folders that travel between nodes, which need share no disk."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import ray

Files = Mapping[str, np.ndarray]
"""File contents by name. Arrays, since Ray moves those without a copy."""


def pack(folder: Path, only: str | None = None) -> Files:
    files = [folder / only] if only else folder.iterdir()
    return {file.name: np.fromfile(file, np.uint8) for file in files if file.is_file()}


def unpack(files: Files, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.data)


class Folder:
    """A folder of this machine, or `only` one file of it, that actors on any node can read."""

    def __init__(self, path: Path, only: str | None = None) -> None:
        self.path, self.only, self._host = path, only, socket.gethostname()
        self._files = None

    def share(self) -> None:
        """Call this once Ray runs, and before the folder is sent to an actor."""
        may_grow = "RAY_ADDRESS" in os.environ
        if self._files is None and (may_grow or len(ray.nodes()) > 1):
            self._files = ray.put(pack(self.path, self.only))

    @contextmanager
    def opened(self) -> Iterator[Path]:
        if self._files is None or (
            socket.gethostname() == self._host and (self.path / (self.only or "")).exists()
        ):
            yield self.path
            return
        with TemporaryDirectory(prefix="evolvesim-") as copy:
            unpack(ray.get(self._files), Path(copy))
            yield Path(copy)
