"""The interface through which a command reports its progress."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sim.core.wording import printable
from sim.metrics.scorecard import Metrics, Scorecard

ProgressReport = Callable[[str, float, float], None]
"""A function that takes the name of some work, how much of it is done, and the total."""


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

    def progress(self, work: str, done: float, total: float) -> None:
        """Say how much of the work with this name is done. A `total` of 0 is one that nobody knows."""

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


class EpisodeCount:
    """The progress of quiet runs, side by side or in turn, as that of one piece of work."""

    def __init__(self, observer: Observer, work: str, episodes: Mapping[str, int]) -> None:
        """`episodes` has each run's length, by its name."""
        self.observer, self._work, self._episodes = observer, work, episodes
        self._done, self._earlier = dict.fromkeys(episodes, 0), dict.fromkeys(episodes, 0)

    def observer_of(self, run: str) -> Observer:
        """Return the observer to give that run."""
        return _Counted(self, run)

    def reached(self, run: str, episode: int | None = None) -> None:
        """Count a run's episodes up to this one, or else all of them."""
        self._done[run] = self._episodes[run] if episode is None else max(episode, self._earlier[run])
        earlier = sum(self._earlier.values())
        done = sum(self._done.values()) - earlier
        total = sum(self._episodes.values()) - earlier
        self.observer.progress(self._work, done, total)

    def resumed(self, run: str, episode: int) -> None:
        """Leave out the episodes that a run's checkpoint brings, which would make the pace seem fast."""
        self._done[run] = self._earlier[run] = episode


class _Counted(Silent):
    def __init__(self, count: EpisodeCount, run: str) -> None:
        self._count, self._run = count, run

    def episode(self, card: Scorecard, number: int, total: int, examples: int, metrics: Metrics) -> None:
        self._count.reached(self._run, number)

    def resumed(self, card: Scorecard, number: int, total: int, baseline: Metrics) -> None:
        self._count.resumed(self._run, number)

    def progress(self, work: str, done: float, total: float) -> None:
        self._count.observer.progress(work, done, total)  # It is work that all runs share, as on f_0.
