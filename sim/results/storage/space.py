"""The values that a sweep may give to config keys."""

from typing import Any

import numpy as np
from pydantic import BaseModel

Point = dict[str, Any]
"""A value for each of some dotted config keys."""


class Choice(BaseModel, extra="forbid"):
    """A list of values to choose from."""

    values: list[Any]

    def grid(self, points: int) -> list[Any]:
        """Return all of the values, whatever `points` is."""
        return self.values


class Range(BaseModel, extra="forbid"):
    """A range of numbers, which includes both of its ends."""

    low: float
    high: float
    log: bool = False
    whole: bool = False
    step: float | None = None

    def grid(self, points: int) -> list[Any]:
        """Return up to `points` values, spread evenly on the range's scale."""
        spread = np.geomspace if self.log else np.linspace
        return list(dict.fromkeys(map(self.tidy, spread(self.low, self.high, points))))

    def tidy(self, value: float) -> float:
        """Return a nearby value of the range that is short enough to type."""
        if self.whole and not self.step:
            return round(value)
        if self.step:
            value = float(f"{self.low + round((value - self.low) / self.step) * self.step:.12g}")
        elif value not in (self.low, self.high):
            narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
            value = float(f"{value:.{3 + max(0, int(np.log10(narrowness)))}g}")
        value = min(max(float(value), self.low), self.high)
        return round(value) if self.whole else value


class Space(BaseModel):
    """A search space: the keys that vary, and the values that every trial takes."""

    dimensions: dict[str, Choice | Range]
    fixed: Point = {}
    is_grid: bool = False
