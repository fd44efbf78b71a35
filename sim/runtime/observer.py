"""Whoever watches a run."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sim.core.wording import printable
from sim.metrics.scorecard import Metrics, Scorecard


class Observer:
    """This one, for callers in Python, passes on warnings and shows nothing else."""

    keeps_log = False

    def working_in(self, directory: Path, local: bool = False) -> AbstractContextManager[None]:
        """Return the block in which a command works. `local` work may stop at a breakpoint."""
        return nullcontext()

    def stage(self, text: str) -> None:
        """Say what is going on now."""

    def note(self, text: str) -> None:
        """State a fact that is worth keeping on the screen."""

    def warn(self, text: str) -> None:
        warnings.warn(printable(text), stacklevel=2)

    def episode(self, card: Scorecard, number: int, total: int, examples: int, metrics: Metrics) -> None:
        """Episode 0 is the baseline."""

    def resumed(self, card: Scorecard, number: int, total: int, baseline: Metrics) -> None:
        """The run goes on from the checkpoint after this episode."""

    def progress(self, done: int, total: int, text: str, at_once: int = 1) -> None:
        """One more of several like pieces of work is over. `at_once` of them start and end together."""

    def standings(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """A table that is out of date with the next one."""


class Silent(Observer):
    def warn(self, text: str) -> None:
        """Each of many runs would say the same; each keeps it in its summary."""
