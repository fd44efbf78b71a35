"""Values and small files that travel between nodes, which need share no disk."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:  # Checking a config imports this module, and should not wait for NumPy.
    import numpy as np

T = TypeVar("T")
Files = Mapping[str, "np.ndarray"]
"""File contents by name. Arrays, since Ray moves those without a copy."""


def pack(folder: Path, only: str | None = None) -> Files:
    """Read the files directly in `folder`, or `only` the one of that name."""
    import numpy as np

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


class _Shelf:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def put(self, name: str, value: Any) -> None:
        self._values[name] = value

    def get(self, name: str) -> Any:
        return self._values[name]

    def remove(self, name: str) -> None:
        del self._values[name]


def open_shelf() -> Any:
    """Start an actor on this node that keeps values by name, with `put`, `get` and `remove`."""
    ray = running_ray()
    node = ray.get_runtime_context().get_node_id()
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here)(_Shelf).remote()
