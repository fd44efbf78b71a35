"""Progress, as the layers below the observer report it."""

from collections.abc import Callable
from dataclasses import dataclass

ProgressReport = Callable[[str, float, float], None]
"""A function that takes the name of some work, how much of it is done, and the total."""


@dataclass
class Pace:
    """When some work was first seen, in seconds, and how much of it was done then."""

    since: float
    done: float

    def seconds_left(self, now: float, done: float, total: float) -> float | None:
        """Return the time left at the pace so far, or None before there is a pace and at the end."""
        return (now - self.since) / (done - self.done) * (total - done) if self.done < done < total else None
