"""A difference between two models, with its 95% interval. Every interval in the results is a `Gap`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd
from scipy.special import stdtrit

WORTHWHILE = 5
"""The points of gain that an interval must leave out, before the advice is against an update."""


@dataclass(frozen=True)
class Gap:
    """A difference in points, with its standard error and the half width of its 95% interval."""

    points: float = math.nan
    error: float = math.nan
    margin: float = math.nan
    queries: int = 0
    query_error: float = 0.0
    """The part of `error` that comes from the choice of queries. The rest comes from the seeds."""
    limit: float = 100
    """The most that the difference can be, either way."""
    bounds: tuple[float, float] | None = None
    """The ends of the interval, if they are not a `margin` to either side."""
    unknown: float = 0.0
    """How far above `points` the truth may lie for want of a kind of feedback, however many queries came."""
    floor: float = math.nan
    """The lower end of the interval if every reply that nobody checked went against it."""

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.margin)

    @property
    def low(self) -> float:
        """The lower end of the interval, or NaN."""
        return self.bounds[0] if self.bounds else float(np.maximum(self.points - self.margin, -self.limit))

    @property
    def high(self) -> float:
        """The upper end of the interval, or NaN."""
        return self.bounds[1] if self.bounds else float(np.minimum(self.points + self.margin, self.limit))

    @property
    def is_clear_gain(self) -> bool:
        return self.low > 0

    @property
    def is_small(self) -> bool:
        """Whether the interval leaves no room for a gain that is worth an update."""
        return self.high < WORTHWHILE


def estimate(
    by_seed: Iterable[float],
    query_error: float = 0.0,
    *,
    queries: int = 0,
    draws: float = math.inf,
    limit: float = math.inf,
) -> Gap:
    """Return the mean over seeds, with an interval that covers both the seeds and the choice of queries.

    Without a `query_error` it is Student's t interval, which one seed cannot give.

    Args:
        by_seed: The value on each seed.
        query_error: The standard error that the choice of queries gives the mean.
        queries: How many queries the values rest on.
        draws: How many of those are independent.
        limit: The most that the value can be, either way.

    >>> round(estimate([1, 2, 3]).margin, 2)
    2.48
    """
    values = np.fromiter(by_seed, dtype=float)
    seeds = len(values)
    mean = float(values.mean()) if seeds else math.nan
    if seeds < 2 and not query_error:
        return Gap(mean, queries=queries, limit=limit)
    of_seeds = values.var(ddof=1) / seeds if seeds > 1 else 0.0
    of_queries = query_error**2
    variance = of_seeds + of_queries
    # Welch and Satterthwaite's degrees of freedom.
    unsteadiness = of_queries**2 / (draws - 1) + of_seeds**2 / max(seeds - 1, 1)
    freedom = variance**2 / unsteadiness if unsteadiness else math.inf
    error = math.sqrt(variance)
    return Gap(
        points=mean,
        error=error,
        margin=float(error * stdtrit(freedom, 0.975)),
        queries=queries,
        query_error=query_error,
        limit=limit,
    )


def paired_gap(differences: pd.DataFrame, inputs: pd.Series) -> Gap:
    """Return the mean of `differences`, which has a row for each query and a column for each seed.

    Queries with equal `inputs` tend to go the same way, so they count as one draw.
    """
    if differences.empty:
        return Gap()
    by_query = differences.mean(axis=1)
    queries = len(by_query)
    sums = (by_query - by_query.mean()).groupby(inputs).sum()
    draws = len(sums)
    if draws < 2:
        return Gap(100 * by_query.mean(), queries=queries)
    # The 1 is half a query each way, after Agresti and Min. Without it, a few equal results would be certain.
    error = 100 * math.sqrt(np.square(sums).sum() * draws / (draws - 1) + 1) / queries
    return estimate(100 * differences.mean(axis=0), error, queries=queries, draws=draws, limit=100)


def unpaired_gap(before: float, after: Sequence[float], queries: int) -> Gap:
    """Return the mean change of a percentage of `queries`, of which only each seed's total is known."""
    if queries < 2:
        return Gap(fmean(after) - before, queries=queries)
    error = math.hypot(sampling_error(before, queries), sampling_error(fmean(after), queries))
    return estimate((value - before for value in after), error, queries=queries, draws=queries, limit=100)


def sampling_error(percent: float, queries: int) -> float:
    """Return the standard error, in points, of a percentage of so many queries."""
    # One more query each way, after Agresti and Caffo. Without them, 0% and 100% would be certain.
    share = (percent / 100 * queries + 1) / (queries + 2)
    return 100 * math.sqrt(share * (1 - share) / (queries + 2))


def is_shown(earlier: Gap, later: Gap) -> bool:
    """Tell whether a gain is clear on a log's replayed or held-out queries, and the held-out ones agree."""
    return not later.points <= 0 and (later.is_clear_gain or earlier.is_clear_gain)


def input_keys(queries: pd.DataFrame) -> pd.Series:
    """Return a text for each of a run's rows, which is equal for the copies of one input."""
    texts = queries.reindex(columns=["question", "context"])
    return texts["question"].astype(str) + "\n" + texts["context"].astype(str).fillna("")
