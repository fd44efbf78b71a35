"""evolvesim from Python. The names in `__all__` are the public interface; see docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sim.api import (
        Comparison,
        Fisher,
        InputError,
        Model,
        Run,
        RunError,
        Sweep,
        ask,
        compare,
        fisher,
        load,
        simulate,
        sweep,
    )

__all__ = [
    "Comparison",
    "Fisher",
    "InputError",
    "Model",
    "Run",
    "RunError",
    "Sweep",
    "ask",
    "compare",
    "fisher",
    "load",
    "simulate",
    "sweep",
]


def __getattr__(name: str) -> Any:
    # On first use, so that actors and `--help` do not wait for pandas.
    if name not in __all__:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    return getattr(import_module("sim.api"), name)


def __dir__() -> list[str]:
    return __all__
