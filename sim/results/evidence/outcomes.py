"""What a run's saved answers show, query by query: which were right before the updates, and which after."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from sim.data.pools import LATER
from sim.data.shortcomings import ENOUGH_ANSWERS, ENOUGH_OF_A_KIND
from sim.results.evidence.gaps import Gap, input_keys, paired_gap
from sim.results.run import Run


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
        leads = self.after.sub(other.after).dropna(how="all").dropna(axis=1)
        return paired_gap(leads, self.inputs.loc[leads.index])

    @property
    def first_accuracy(self) -> float:
        """The percentage that f_0 got right, or NaN of no queries."""
        return float(100 * self.before.mean())

    @property
    def accuracy(self) -> float:
        """The percentage that is right after the updates, or NaN of no queries."""
        return float(100 * self.after.mean(axis=1).mean())

    def __len__(self) -> int:
        return len(self.before)


def outcomes_on(test_set: str, runs: Sequence[Run], judged: bool | None = None) -> Outcomes:
    """Return the outcomes on a test set.

    Args:
        test_set: The set's name.
        runs: A completed run for each seed.
        judged: True for only the queries with a known answer. False for only those that nobody judged, on
            which f_0's own answer counts as right.
    """
    columns = ["set", "agreement", "initial_correct", "correct", "question", "context"]
    tables = [run.held_out.reindex(columns=columns) for run in runs]
    first = tables[0]
    chosen = first["set"].eq(test_set)
    if judged is not None:
        chosen &= first["agreement"].ne(True) == judged
    return _outcomes(first["initial_correct"], [table["correct"] for table in tables], first, chosen)


def replayed_outcomes(runs: Sequence[Run], frozen: Run) -> Outcomes:
    """Return the outcomes on the served queries with a known answer, against a run that never updated."""
    queries = frozen.queries.reindex(columns=["correct", "question", "context"])
    known = _has_known_answer(frozen.queries, "correct")
    return _outcomes(queries["correct"], [run.queries["correct"] for run in runs], queries, known)


def lacks_feedback(run: Run) -> bool:
    """Tell whether a run on a log had too few known answers or corrections, as it was warned at its start.

    A model that was taught next to nothing changes next to nothing. Its gain is then small and its interval
    narrow, and that is no evidence against an update.
    """
    taught = _has_known_answer(run.queries, "correct").sum()
    tested = run.held_out.reindex(columns=["set"])["set"].eq(LATER).sum()
    if taught < ENOUGH_ANSWERS or (LATER in run.scorecard.by_key and tested < ENOUGH_ANSWERS):
        return True
    later = run.later.reindex(columns=["logged", "logged_correct", "rejected"]).dropna(subset="logged")
    is_known = _has_known_answer(later, "logged_correct")
    corrected = (is_known & later["logged_correct"].eq(False)).sum()
    return bool(corrected < ENOUGH_OF_A_KIND and not is_known.all())


def _has_known_answer(queries: pd.DataFrame, verdict: str) -> pd.Series:
    """Tell which queries have a `verdict` that does not come from a bare thumbs-down."""
    rows = queries.reindex(columns=[verdict, "rejected"])
    return rows[verdict].notna() & rows["rejected"].isna()


def _outcomes(
    before: pd.Series, after: list[pd.Series], queries: pd.DataFrame, chosen: pd.Series
) -> Outcomes:
    """Return the outcomes of the `chosen` queries, without those on which the scorer could ever not tell."""
    seeds = pd.concat(after, axis=1, ignore_index=True).reindex(before.index)
    outcomes = Outcomes(before.eq(True).astype(float), seeds.eq(True).astype(float), input_keys(queries))
    return outcomes.where(chosen & before.notna() & seeds.notna().all(axis=1))
