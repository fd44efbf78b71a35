"""Which strategy to update with, if any. It is chosen on a log's earlier part, and tested on the later."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from sim.data.pools import LATER
from sim.results.evidence import Evidence
from sim.results.statistics import Rows, completed_rows


@dataclass(frozen=True)
class Recommendation:
    """The choice among a comparison's rows."""

    rows: Sequence[Evidence]
    """The rows that update."""
    budget: float
    chosen: Evidence | None
    """The row that the earlier part speaks for, whatever the later part then showed."""

    @property
    def strategy(self) -> str | None:
        """The row to update with, or None if the advice is not to update."""
        if (row := self.chosen) is None or row.later.gap.points <= 0:
            return None
        return row.label if row.later.gap.is_clear_gain or row.earlier.gap.is_clear_gain else None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each strategy: its gains in points over not updating, their intervals, and its cost."""
        return pd.DataFrame(
            {
                "strategy": row.label,
                "earlier_gain": row.earlier.gap.points,
                "earlier_gain_ci": row.earlier.gap.margin,
                "old_queries_gain": -row.lost,
                "later_gain": row.later.gap.points,
                "later_gain_ci": row.later.gap.margin,
                "unjudged_changed": 100 - row.tested("ukr", agreement=True).accuracy,
                "update_seconds": row.update_seconds,
            }
            for row in self.rows
        )


def recommend(rows: Rows, budget: float) -> Recommendation | None:
    """Return the recommendation, or None unless the runs hold out a part of a log and one is frozen."""
    finished = completed_rows(rows)
    idle = [label for label, runs in finished.items() if runs[0].summary["parts"] == ["frozen"]]
    if not idle or LATER not in (frozen := finished[idle[0]][0]).scorecard.by_key:
        return None
    others = [Evidence(label, runs, frozen) for label, runs in finished.items() if label not in idle]
    return Recommendation(others, budget, _choose(others, budget)) if others else None


def is_within(row: Evidence, budget: float) -> bool:
    """Tell whether a row keeps the budget, as far as there are old queries to tell by."""
    return not round(row.lost, 6) > budget


def _choose(rows: Sequence[Evidence], budget: float) -> Evidence | None:
    """Of the rows within a standard error of the best gain, take that which keeps most, or costs least."""
    if not (gaining := [row for row in rows if row.earlier.gap.points > 0 and is_within(row, budget)]):
        return None
    best = max(gaining, key=lambda row: row.earlier.gap.points)
    near = [row for row in gaining if not (lead := best.earlier.lead_over(row.earlier)).points > lead.error]
    return max(near, key=lambda row: (row.calibration.accuracy if row.calibration else 0, -_work(row)))


def _work(row: Evidence) -> int:
    """Return the tokens that it trained on. Seconds would make the choice differ from one run to the next."""
    return row.runs[0].summary["updates"]["tokens"]
