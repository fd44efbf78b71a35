"""Opening whatever a directory holds."""

from pathlib import Path

from sim.results.comparison import INDEX, Comparison
from sim.results.fisher import FACTS, Fisher
from sim.results.run import Run
from sim.results.storage.sweep_state import SWEEP_STATE
from sim.results.sweep import Sweep


def load(path: str | Path) -> Run | Comparison | Sweep | Fisher:
    """Open saved results, of this release or of an earlier one.

    Args:
        path: The directory of a run, a comparison, a sweep or a Fisher.

    Raises:
        InputError: If it is none of those, or cannot be read.
    """
    for marker, kind in ((SWEEP_STATE, Sweep), (FACTS, Fisher), (INDEX, Comparison)):
        if Path(path, marker).expanduser().is_file():
            return kind(path)
    return Run(path)
