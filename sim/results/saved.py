"""Opening whatever a directory holds."""

from pathlib import Path

from sim.results.comparison import INDEX, Comparison
from sim.results.fisher import FACTS, Fisher
from sim.results.run import Run
from sim.results.sweep import Sweep
from sim.results.sweep_state import SWEEP_STATE


def load(path: str | Path) -> Run | Comparison | Sweep | Fisher:
    """Return the run, comparison, sweep or Fisher that is saved in `path`."""
    folder = Path(path).expanduser()
    if (folder / SWEEP_STATE).is_file():
        return Sweep(path)
    if (folder / FACTS).is_file():
        return Fisher(path)
    return Comparison(path) if (folder / INDEX).is_file() else Run(path)
