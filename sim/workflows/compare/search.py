"""The search for better settings of a comparison's rows, on a log. Only its replayed queries choose."""

import math
from dataclasses import dataclass, field
from random import Random
from typing import Any

from sim.config.layers import flatten
from sim.core.errors import InputError
from sim.resolve.resolved import ResolvedConfig
from sim.results.decision.on_log import OnLog
from sim.results.decision.rule import rank
from sim.results.storage.space import Choice, Point, Range, Space
from sim.workflows.compare.plan import ComparisonPlan, Row, tuned_row
from sim.workflows.sweep.declarations import BUILT_IN, read_space

STEP = 0.25
"""The standard deviation of a change to a setting, as a share of its range."""
PATIENCE = 8
"""A row's search ends once this many trials in a row have not improved on it."""


@dataclass
class RowSearch:
    """The trials of one row. Each changes some settings of the best so far, at random."""

    planned: Row
    space: Space
    best: Row
    result: OnLog
    """That of `best`."""
    seconds_spent: float
    failures: int = 0
    """How many trials have been proposed since the last that improved on it."""
    tried: set[str] = field(default_factory=set)

    @property
    def seconds_a_trial(self) -> float:
        return self.result.runs[0].facts.seconds.total


class Search:
    """It shares time equally among the rows that have settings to search.

    A row's trials depend only on its results, so a search that is run again finds its trials finished.
    """

    def __init__(self, plan: ComparisonPlan) -> None:
        self._plan = plan
        self._searches: dict[str, RowSearch] = {}
        self._under_way: dict[str, RowSearch] = {}

    @property
    def winners(self) -> list[Row]:
        """The best trial of each row that one has improved on."""
        return [search.best for search in self._searches.values() if search.best is not search.planned]

    def record(self, row: Row, result: OnLog) -> None:
        """Take the result of a planned row, which can then be searched, or of a trial."""
        seconds = result.runs[0].facts.seconds.total
        search = self._under_way.pop(row.label, None)
        if search is None:
            self._searches[row.label] = RowSearch(row, space_of(row), row, result, seconds)
            return
        search.seconds_spent += seconds
        budget = self._plan.config.compare.budget
        if rank(result, budget) < rank(search.result, budget):
            search.best, search.result, search.failures = row, result, 0

    def propose(self, seconds: float) -> Row | None:
        """Return a trial that should take no more than these seconds, or None if there is none."""
        while searches := [
            search
            for search in self._searches.values()
            if search.space.dimensions and search.failures < PATIENCE and search.seconds_a_trial <= seconds
        ]:
            search = min(searches, key=self._seconds_taken)
            search.failures += 1
            try:
                row = tuned_row(self._plan, search.best, _neighbour(search))
            except InputError:  # The row's other settings rule these out.
                continue
            if row.label not in {*search.tried, *self._searches, *self._under_way}:
                search.tried.add(row.label)
                self._under_way[row.label] = search
                return row
        return None

    def _seconds_taken(self, search: RowSearch) -> float:
        running = sum(other is search for other in self._under_way.values())
        return search.seconds_spent + running * search.seconds_a_trial


def space_of(row: Row) -> Space:
    """Return the keys in the built-in spaces of a row's parts that have an effect on it."""
    resolved = ResolvedConfig(row.config)
    sections = ["update."] if resolved.trains_weights else []
    dimensions: dict[str, Choice | Range] = {}
    unused: set[str] = set()
    for name, (part, options) in resolved.parts.items():
        # A part that does without its weights here has none of the settings that its space is about.
        if name in BUILT_IN and (resolved.trains_weights or not part.trains_weights):
            sections.append(f"params.{name}.")
            dimensions |= read_space(name).dimensions
            unused |= {f"params.{name}.{option}" for option in part.unused_options(options)}
    in_use = [key for key in dimensions if key.startswith(tuple(sections)) and key not in unused]
    return Space(dimensions={key: dimensions[key] for key in in_use})


def _neighbour(search: RowSearch) -> Point:
    """Return new values for one or two of the best row's settings."""
    rng = Random(f"{search.planned.label}/{len(search.tried)}/{search.failures}")
    dimensions, now = search.space.dimensions, flatten(search.best.config.model_dump())
    keys = rng.sample(list(dimensions), rng.randint(1, min(2, len(dimensions))))
    return {key: _near(now[key], dimensions[key], rng) for key in keys}


def _near(value: Any, values: Choice | Range, rng: Random) -> Any:
    if isinstance(values, Choice):
        return rng.choice(values.values)
    scaled, unscaled = (math.log, math.exp) if values.log else (float, float)
    low, high = scaled(values.low), scaled(values.high)
    if value is None or not values.low <= value <= values.high:
        return values.tidy(unscaled(rng.uniform(low, high)))
    return values.tidy(unscaled(rng.gauss(scaled(value), STEP * (high - low))))
