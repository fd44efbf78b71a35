"""Values that travel between Ray's nodes. Importing this does not import Ray."""

import os
import sys
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def ray_address() -> str | None:
    """Return the address of the cluster that a command would join, or None if it would start its own."""
    return os.environ.get("RAY_ADDRESS") or None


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


def pinned_to(node: str | None) -> dict[str, Any]:
    """Return Ray's options for a task or an actor that must run on this node, and needs no core."""
    strategy = running_ray().util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


class Shelf:
    """An actor that keeps values by name, for processes that cannot be handed them."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def put(self, name: str, value: Any) -> None:
        self._values[name] = value

    def get(self, name: str) -> Any:
        return self._values[name]
