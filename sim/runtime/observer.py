"""The interface through which a command reports its progress."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sim.core.wording import printable
from sim.metrics.scorecard import Metrics, Scorecard


class Observer:
    """A receiver of a command's progress.

    This base class, for callers in Python, passes on warnings and shows nothing else.
    """

    keeps_log = False

    def working_in(self, directory: Path, local: bool = False) -> AbstractContextManager[None]:
        """Return the block in which a command works. `local` work may stop at a breakpoint."""
        return nullcontext()

    def stage(self, text: str) -> None:
        """Say what is going on now."""

    def note(self, text: str) -> None:
        """State a fact that is worth keeping on the screen."""

    def warn(self, text: str) -> None:
        """Pass on a warning."""
        warnings.warn(printable(text), stacklevel=2)

    def episode(self, card: Scorecard, number: int, total: int, examples: int, metrics: Metrics) -> None:
        """Show the metrics after an episode. Episode 0 is the baseline."""

    def resumed(self, card: Scorecard, number: int, total: int, baseline: Metrics) -> None:
        """Say that the run goes on from the checkpoint after episode `number`."""

    def progress(self, done: int, total: int, text: str, at_once: int = 1) -> None:
        """Say that one more of several like pieces of work is over. `at_once` of them run together."""

    def standings(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Show a table, which the next one replaces."""


class Printing(Observer):
    """An observer that also prints notes, for a caller in Python who would otherwise never see them."""

    def note(self, text: str) -> None:
        print(printable(text), flush=True)


class Silent(Observer):
    """An observer that shows nothing, for one run among many."""

    def warn(self, text: str) -> None:
        """Drop the warning: each of many runs would say the same, and each keeps it in its summary."""
