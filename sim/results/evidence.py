"""What the runs of one strategy show on a log, query by query, against not updating."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from sim.data.pools import CALIBRATION, LATER
from sim.results.gaps import Gap, paired_gap
from sim.results.run import Run
from sim.results.statistics import update_seconds


@dataclass(frozen=True)
class Outcomes:
    """Whether f_0 and each seed's version answered some queries rightly, as 1 or 0."""

    before: pd.Series
    after: pd.DataFrame
    inputs: pd.Series

    def where(self, chosen: pd.Series) -> "Outcomes":
        """Return those of the `chosen` queries."""
        return Outcomes(self.before[chosen], self.after[chosen], self.inputs[chosen])

    @property
    def gap(self) -> Gap:
        """The gain in accuracy over f_0."""
        return paired_gap(self.after.sub(self.before, axis=0), self.inputs)

    def lead_over(self, other: "Outcomes") -> Gap:
        """Return the lead over another strategy's outcomes, seed by seed as far as both go."""
        return paired_gap((self.after - other.after).dropna(axis=1), self.inputs)

    @property
    def accuracy(self) -> float:
        """The percentage that is right after the update, or NaN of no queries."""
        return 100 * self.after.mean(axis=1).mean()

    def __len__(self) -> int:
        return len(self.before)


@dataclass(frozen=True)
class Evidence:
    """A row of a comparison: its completed runs, and a run that never updated."""

    label: str
    runs: Sequence[Run]
    frozen: Run

    @cached_property
    def earlier(self) -> Outcomes:
        """The replayed queries with a known answer. Each was answered before its own feedback came."""
        queries = self.frozen.queries.reindex(columns=["correct", "rejected", "question", "context"])
        after = [run.queries["correct"] for run in self.runs]
        known = queries["correct"].notna() & queries["rejected"].isna()
        return _outcomes(queries["correct"], after, queries).where(known)

    @cached_property
    def later(self) -> Outcomes:
        """The held-out queries with a known answer."""
        return self.tested(LATER)

    @cached_property
    def calibration(self) -> Outcomes:
        """The old queries that a strategy is chosen on."""
        return self.tested(CALIBRATION)

    @cached_property
    def lost(self) -> float:
        """The points lost on those of them whose answer is known, or NaN if there are none."""
        return -self.tested(CALIBRATION, agreement=False).gap.points

    @property
    def update_seconds(self) -> float:
        return update_seconds(self.runs)

    def tested(self, name: str, agreement: bool | None = None) -> Outcomes:
        """Return the outcomes of `outcomes_on` for its runs."""
        return outcomes_on(name, self.runs, agreement)


def outcomes_on(name: str, runs: Sequence[Run], agreement: bool | None = None) -> Outcomes:
    """Return a test set's outcomes. `agreement` keeps only the unjudged queries, or only the judged."""
    columns = ["set", "agreement", "initial_correct", "correct", "question", "context"]
    tables = [run.held_out.reindex(columns=columns) for run in runs]
    first = tables[0]
    chosen = first["set"].eq(name) & (agreement is None or first["agreement"].eq(True) == agreement)
    return _outcomes(first["initial_correct"], [table["correct"] for table in tables], first).where(chosen)


def _outcomes(before: pd.Series, after: list[pd.Series], queries: pd.DataFrame) -> Outcomes:
    inputs = queries["question"].astype(str) + "\n" + queries["context"].astype(str).fillna("")
    seeds = pd.concat(after, axis=1, ignore_index=True)
    return Outcomes(before.eq(True).astype(float), seeds.eq(True).astype(float), inputs)
