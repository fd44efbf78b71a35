"""The definitions of a run's metrics. A run saves them, and tables, plots and sweeps work from them."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from sim.core.wording import capitalised, figure

Metrics = dict[str, float | None]
"""Values by key. One that was not measured, or whose set is empty, is None."""

FRONTIER_SETS = ("ukr", "ekg", "far")
"""The test sets on which abstention margins are measured."""

POINTS = "points"
"""The unit of a difference of percentages."""

Role = Literal["forgetting", "learning"]


class MetricDefinition(BaseModel, frozen=True):
    """What is known of a metric without its code. `Metric` describes the fields."""

    key: str
    title: str
    meaning: str
    unit: str = "%"
    lower_is_better: bool = False
    role: Role | None = None
    test_set: str | None = None
    averaged: bool = False

    @property
    def is_percentage(self) -> bool:
        return self.unit == "%"

    @property
    def is_in_percent_or_points(self) -> bool:
        return self.unit in ("%", POINTS)

    @property
    def sign(self) -> int:
        """The factor that makes more of it better."""
        return -1 if self.lower_is_better else 1

    @property
    def column(self) -> str:
        """The column by which runs are compared on it."""
        return f"{self.key}_mean" if self.averaged else self.key

    @property
    def name(self) -> str:
        """Its plain name and then its key, as in `Old skills kept (ukr)`."""
        return capitalised(self.title if self.title == self.key else f"{self.title} ({self.key})")

    @property
    def label(self) -> str:
        """Its name with its unit, for an axis."""
        return f"{self.name}, {self.unit}" if self.unit else self.name


class Scorecard(BaseModel, frozen=True):
    """A run's metrics in their order, and the words for the parts of its stream."""

    metrics: tuple[MetricDefinition, ...]
    episode: str = "episode"
    examples: str = "errors"
    """What an update learns from."""
    serves: bool = True
    """Whether its queries are answered live."""

    @cached_property
    def by_key(self) -> dict[str, MetricDefinition]:
        return {metric.key: metric for metric in self.metrics}

    @property
    def kept(self) -> MetricDefinition:
        """The metric that shows forgetting, and that a sweep's budget is about."""
        return next(metric for metric in self.metrics if metric.role == "forgetting")

    @property
    def learning(self) -> list[MetricDefinition]:
        """The metrics that show learning, and that make up a sweep's score."""
        return [metric for metric in self.metrics if metric.role == "learning"]

    @property
    def headline(self) -> list[str]:
        """The keys that sum a run up."""
        return [metric.key for metric in (self.kept, *self.learning)]

    @property
    def means(self) -> dict[str, str]:
        """For each metric that is compared by its mean over the episodes, that column's name and its key."""
        return {metric.column: metric.key for metric in self.metrics if metric.averaged}

    @property
    def compared(self) -> list[str]:
        """The columns of a comparison."""
        return [metric.column for metric in self.metrics]

    @property
    def all_in_percent(self) -> bool:
        return all(metric.is_in_percent_or_points for metric in self.metrics)

    @property
    def meanings(self) -> dict[str, str]:
        """Each metric's meaning, with its direction and, unless `heading` gives it, its unit."""
        meanings = {}
        for metric in self.metrics:
            meaning = metric.meaning
            if metric.unit and not self.all_in_percent:
                meaning += f", in {metric.unit.replace('%', 'percent')}"
            meanings[metric.key] = f"{meaning} (lower is better)" if metric.lower_is_better else meaning
        return meanings

    @property
    def heading(self) -> str:
        """The heading of a column of `meanings`."""
        return "Meaning, in percent" if self.all_in_percent else "Meaning"

    @property
    def budget_unit(self) -> str:
        return f"{'points' if self.kept.is_percentage else 'percent'} of {self.kept.title}"

    def definition(self, column: str) -> MetricDefinition | None:
        """Return the metric behind a table's column, or None if the column is no metric."""
        return self.by_key.get(self.means.get(column, column))

    def lost(self, initial: Metrics, now: Metrics) -> float:
        """Return how much was forgotten, in `budget_unit`."""
        before = initial[self.kept.key] or 0
        after = now[self.kept.key] or 0
        fall = self.kept.sign * (before - after)
        return fall if self.kept.is_percentage else 100 * fall / (abs(before) or 1)

    def reading(self, column: str, value: float | None, missing: str = "–", signed: bool = False) -> str:
        """Return a value of a column as text."""
        metric = self.definition(column)
        return figure(
            value, missing, signed, decimals=2 if metric and not metric.is_in_percent_or_points else 1
        )

    def in_brief(self, metrics: Metrics) -> str:
        """Return the headline metrics as one line."""
        measured = (self.by_key[key] for key in self.headline if metrics[key] is not None)
        return ", ".join(
            f"{metric.title} {self.reading(metric.key, metrics[metric.key])}" for metric in measured
        )
