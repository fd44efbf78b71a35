"""The gain of one model's replies over another's on all of a log's traffic, when feedback covers only a part.

Feedback is about the logged reply, and comes more often when that is wrong, so accuracy on the queries with
feedback is fair to neither side. But on every query, one can see whether a model repeats the logged reply.
Where it does, the two tie. What its changes are worth is known where users gave the right answer, and is
bounded elsewhere. docs/deciding.md gives the reasoning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from sim.results.evidence.gaps import Gap, input_keys, paired_gap

DRAWS = 4000
LEAD = "lead_over_logged"
TINY = 1e-12
COLUMNS = ["correct", "logged", "logged_correct", "repeats_logged"]


class Case(IntEnum):
    """What is known of a query's logged reply, and what a model said in its place."""

    KEPT = 0
    """The logged reply is right, and so is the model's."""
    BROKE = 1
    """The logged reply is right, and the model's is wrong."""
    FIXED = 2
    """The logged reply is wrong, and the model's is right."""
    MISSED = 3
    """The logged reply is wrong, and the model gives another wrong one."""
    REPEATED = 4
    """The logged reply was corrected or got a thumbs-down, and the model gives it again."""
    AVOIDED = 5
    """The logged reply got a bare thumbs-down, and the model gives another, which may be wrong too."""
    UNCHANGED = 6
    """Nobody judged the logged reply, and the model gives it again."""
    CHANGED = 7
    """Nobody judged the logged reply, and the model gives another."""
    UNRECORDED = 8
    """The log has neither a reply nor feedback."""


RIGHT = (Case.KEPT, Case.BROKE)
WRONG = (Case.FIXED, Case.MISSED, Case.REPEATED, Case.AVOIDED)
UNJUDGED = (Case.UNCHANGED, Case.CHANGED)


@dataclass(frozen=True)
class Replies:
    """A model's replies to some queries of a log, each set beside the logged one."""

    cases: pd.DataFrame
    """A `Case` for each query, with a column for each seed."""
    inputs: pd.Series
    leads: pd.DataFrame | None = None
    """If a judge compared the two: 1 for a win over the logged reply, −1 for a loss, and otherwise 0."""

    @classmethod
    def of(cls, tables: Sequence[pd.DataFrame]) -> "Replies | None":
        """Read each seed's rows of `queries.jsonl` or `later.jsonl`. Return None if they have no replies."""
        if not all("logged" in table for table in tables):
            return None
        cases = pd.concat([_cases(table) for table in tables], axis=1, join="inner", ignore_index=True)
        leads = None
        if all(LEAD in table for table in tables):
            by_seed = pd.concat([table[LEAD] for table in tables], axis=1, ignore_index=True)
            leads = by_seed.loc[cases.index].astype(float).fillna(0)
        return cls(cases, input_keys(tables[0]).loc[cases.index], leads)

    @property
    def logged(self) -> "Replies":
        """The logged replies themselves."""
        same = dict.fromkeys(WRONG, Case.REPEATED) | {Case.BROKE: Case.KEPT, Case.CHANGED: Case.UNCHANGED}
        leads = None if self.leads is None else 0 * self.leads[[0]]
        return Replies(self.cases[[0]].replace(same), self.inputs, leads)

    @property
    def record(self) -> tuple[float, float] | None:
        """Its wins and its losses against the logged replies, as means of the seeds, if a judge gave any."""
        if self.leads is None:
            return None
        return float(self.leads.eq(1).sum().mean()), float(self.leads.eq(-1).sum().mean())

    @property
    def are_all_judged(self) -> bool:
        """Whether every query has feedback, as in a log that leaves out those without."""
        return not self.count(*UNJUDGED, Case.UNRECORDED)

    def count(self, *cases: Case) -> float:
        """Return how many queries are of one of these cases, as a mean of the seeds."""
        return float(self.cases.isin(cases).sum().mean())

    def lead_over(self, other: "Replies") -> Gap:
        """Return the lead in accuracy on all of these queries, with feedback or without, and its 95% bounds.

        The bounds are a Bayesian bootstrap's, in which the copies of one input are one draw. With several
        seeds, they cover any one of them. With a judge, it is the lead in wins less losses.
        """
        shared = self.cases.index.intersection(other.cases.index)
        if self.leads is not None and other.leads is not None:
            rivals = other.leads.loc[shared].mean(axis=1)
            gap = paired_gap(self.leads.loc[shared].sub(rivals, axis=0), self.inputs.loc[shared])
            return replace(gap, bounds=(gap.low, gap.high), floor=gap.low)
        rng, seeds = np.random.default_rng(0), self.cases.shape[1]
        points, draws = [], []
        for seed in range(seeds):
            ours = self.cases.loc[shared, seed]
            theirs = other.cases.loc[shared, seed % other.cases.shape[1]]
            counts, sizes = _counts_by_input(ours, theirs, self.inputs.loc[shared])
            # Next to no extra queries: they decide only the rates that the log has no query for.
            points.append(_leads(np.tensordot(sizes[None], counts, 1), np.full((1, 4), TINY)))
            weights = rng.gamma(sizes, size=(DRAWS // seeds, len(sizes)))
            extra = rng.gamma([0.5, 0.5, 0.5, 1], size=(len(weights), 4))
            draws.append(_leads(np.tensordot(weights, counts, 1), extra))
        least, most, _ = np.hstack(points).mean(axis=1).round(6)
        lows, highs, floors = np.hstack(draws)
        low, high = min(np.quantile(lows, 0.025), least), max(np.quantile(highs, 0.975), most)
        return Gap(
            points=float(least),
            error=float(lows.std()),
            margin=float(max(least - low, high - least)),
            queries=len(shared),
            bounds=(float(low), float(high)),
            unknown=float(most - least),
            floor=float(np.quantile(floors, 0.025)),
        )

    def __len__(self) -> int:
        return len(self.cases)


def _cases(table: pd.DataFrame) -> pd.Series:
    """Return each query's `Case`. One that has feedback and no logged reply is left out."""
    rows = table.reindex(columns=COLUMNS)
    was_right, was_wrong = rows["logged_correct"].eq(True), rows["logged_correct"].eq(False)
    is_right, is_wrong = rows["correct"].eq(True), rows["correct"].eq(False)
    repeats, has_reply = rows["repeats_logged"].eq(True), rows["logged"].notna()
    first_that_holds = {
        Case.UNRECORDED: ~has_reply,
        Case.KEPT: was_right & is_right,
        Case.BROKE: was_right & is_wrong,
        Case.FIXED: was_wrong & is_right,
        Case.REPEATED: was_wrong & repeats,
        Case.MISSED: was_wrong & is_wrong,
        Case.AVOIDED: was_wrong,
        Case.UNCHANGED: repeats,
    }
    cases = np.select(list(first_that_holds.values()), list(first_that_holds), Case.CHANGED)
    return pd.Series(cases, index=rows.index)[has_reply | rows["correct"].isna()]


def _counts_by_input(ours: pd.Series, theirs: pd.Series, inputs: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Count each input's queries by model and case. Return the distinct counts, and their frequencies."""
    numbers, distinct = pd.factorize(inputs)
    counts = np.zeros((len(distinct), 2, len(Case)), dtype=int)
    for model, cases in enumerate((ours, theirs)):
        np.add.at(counts, (numbers, model, cases.to_numpy(dtype=int)), 1)
    return np.unique(counts, axis=0, return_counts=True)


def _leads(counts: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Return the least and the most that the lead is, and what it is at worst, in points: [3, draws].

    Args:
        counts: The weight of each case, as [draws, 2 models, cases].
        extra: The weights of invented queries, as [draws, 4]. They count against a bound, as in Clopper and
            Pearson's interval. Without them, a few equal results would be certain.
    """
    by_case, for_rates, one_more = counts.T, extra[:, :3].T, extra[:, 3]
    leads = [np.subtract(*_net_gains(by_case, for_rates, is_hopeful)) for is_hopeful in (False, True)]
    ours, theirs = by_case[:, 0], by_case[:, 1]
    known = (ours[Case.FIXED] - ours[Case.BROKE]) - (theirs[Case.FIXED] - theirs[Case.BROKE])
    at_stake = ours[Case.CHANGED] + ours[Case.UNRECORDED] + theirs[Case.CHANGED] + theirs[Case.AVOIDED]
    gains = np.minimum(*leads) - one_more, np.maximum(*leads) + one_more, known - at_stake - one_more
    return np.clip(100 * np.stack(gains) / (ours.sum(axis=0) + one_more), -100, 100)


def _net_gains(by_case: np.ndarray, extra: np.ndarray, is_hopeful: bool) -> np.ndarray:
    """Return how many more queries each model gets right than the logged replies did: [2 models, draws].

    It assumes that feedback may depend on whether the logged reply was right, and on nothing else.

    Args:
        by_case: The weight of each case, as [cases, 2 models, draws].
        extra: The weight of an invented query for each of three rates, as [3, draws]. Where the log has no
            query for a rate, it takes that to 0 or 1, so that the result is a bound.
        is_hopeful: Whether the invented queries speak for the models, or against them.
    """
    kept, broke, fixed, missed, repeated, avoided, unchanged, changed, unrecorded = by_case
    hope, departed = float(is_hopeful), fixed + missed + avoided
    # How often it changes a right reply, and a wrong one; and how often the change of a wrong one fixes it.
    changes_right = (broke + (1 - hope) * extra[0]) / (kept + broke + extra[0])
    # Until it is seen to change a wrong reply, the hope is that it does: a rate of 0 would rule out any gain.
    is_changed = np.where(departed > 0, 1 - hope, 1)
    changes_wrong = (departed + is_changed * extra[1]) / (departed + repeated + extra[1])
    fixes = (fixed + hope * extra[2]) / (fixed + missed + extra[2])

    # The unjudged replies are a mixture of right and wrong ones. A model that changes wrong replies more
    # often than right ones shows how many are wrong. It is fitted to both models, by least squares.
    unjudged = (unchanged + changed)[0]
    contrast = np.where(changed + departed > 0, np.maximum(changes_wrong - changes_right, 0), 0)
    information = np.square(contrast).sum(axis=0)
    fitted = (contrast * (changed - changes_right * unjudged)).sum(axis=0) / np.maximum(information, TINY)
    # Errors draw feedback, so the unjudged replies are mostly wrong only as far as the judged ones are. This
    # limit can only count against a model, since its gains come from the wrong replies.
    judged_wrong = (departed + repeated)[0] + hope * extra[1]
    most = unjudged * np.maximum(0.5, judged_wrong / (judged_wrong + (kept + broke)[0] + TINY**2))
    wrong = np.clip(np.where(information > TINY, fitted, hope * most), 0, most)

    changed_wrong = np.minimum(wrong * changes_wrong, changed)
    of_unjudged = changed_wrong * fixes - (changed - changed_wrong)
    of_unrecorded = unrecorded * (changes_wrong * fixes if is_hopeful else -changes_right)
    # The logged replies gain nothing over themselves, whatever the invented queries say of their rates.
    differs = broke + departed + changed > 0
    return fixed - broke + avoided * fixes + of_unjudged + np.where(differs, of_unrecorded, 0)
