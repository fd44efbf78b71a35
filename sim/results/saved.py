"""Opening whatever a directory holds."""

from pathlib import Path

from sim.results.comparison import Comparison
from sim.results.fisher import Fisher
from sim.results.run import Run
from sim.results.sweep import Sweep


def load(path: str | Path) -> Run | Comparison | Sweep | Fisher:
    """Open saved results, of this release or of an earlier one.

    Args:
        path: The directory of a run, a comparison, a sweep or a Fisher.

    Raises:
        InputError: If it is none of those, or cannot be read.
    """
    for kind in (Sweep, Fisher, Comparison):
        if Path(path, kind.marker).expanduser().is_file():
            return kind(path)
    return Run(path)
