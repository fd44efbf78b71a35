"""evolvesim from Python. The names in `__all__` are the public interface; see docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sim.api import ask, compare, fisher, read_log, score, serve, simulate, sweep
    from sim.core.errors import InputError, RunError
    from sim.core.samples import Outcome, Sample
    from sim.data.logs.layouts.base import Layout
    from sim.data.pools import interleave
    from sim.metrics.base import Evaluation, Metric, percent
    from sim.models.loading import open_pretrained
    from sim.results.comparison import Comparison
    from sim.results.fisher import Fisher
    from sim.results.run import Run
    from sim.results.saved import load
    from sim.results.sweep import Sweep
    from sim.scorers.base import Case, Duel, Scorer
    from sim.streams.base import Stream
    from sim.tasks.base import Task
    from sim.workflows.ask import Model
    from strategies import Feedback

_MODULES = {
    "sim.api": ("ask", "compare", "fisher", "read_log", "score", "serve", "simulate", "sweep"),
    "sim.core.errors": ("InputError", "RunError"),
    "sim.core.samples": ("Outcome", "Sample"),
    "sim.data.logs.layouts.base": ("Layout",),
    "sim.data.pools": ("interleave",),
    "sim.metrics.base": ("Evaluation", "Metric", "percent"),
    "sim.models.loading": ("open_pretrained",),
    "sim.results.comparison": ("Comparison",),
    "sim.results.fisher": ("Fisher",),
    "sim.results.run": ("Run",),
    "sim.results.saved": ("load",),
    "sim.results.sweep": ("Sweep",),
    "sim.scorers.base": ("Case", "Duel", "Scorer"),
    "sim.streams.base": ("Stream",),
    "sim.tasks.base": ("Task",),
    "sim.workflows.ask": ("Model",),
    "strategies": ("Feedback",),
}

__all__ = sorted(name for names in _MODULES.values() for name in names)


def __getattr__(name: str) -> Any:
    # On first use, so that actors and `--help` do not wait for pandas.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'sim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
