"""How far a short simulation, or one of few seeds, predicts a long one of many.

What some seeds say is checked against the end of the other seeds' streams, except in `picks`.
"""

from collections.abc import Iterator
from itertools import combinations
from statistics import fmean

import pandas as pd
from scipy.stats import kendalltau

from benchmarks.study import saved
from sim.results.advice.findings import Strength, strength
from sim.results.decision.rule import Candidate, decide
from sim.results.evidence.gaps import Gap

BASELINE, BOUND = "frozen", "offline"
MEASURES = ["lost", "gain"]


def tables(task: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tuned rows that could be advised, after a fifth of their streams and at the end."""

    def rivals(table: pd.DataFrame) -> pd.DataFrame:
        labels = table["strategy"]
        return table[~(labels.isin([BASELINE, BOUND]) | labels.str.endswith(saved.PAPER))]

    return rivals(early(saved.complete(task, "curves"))), rivals(saved.complete(task, "runs"))


def early(curves: pd.DataFrame) -> pd.DataFrame:
    """Return what each run had lost and gained by its first evaluation after an update."""
    later = curves[curves["episode"] > 0]
    first = later[later["episode"] == later["episode"].min()].set_index(["strategy", "seed"])
    # An evaluation on the way asks fewer queries than that of episode 0, so only `frozen` is its like.
    change = first[["old", "learning"]].sub(first.loc[BASELINE, ["old", "learning"]], level="seed")
    return pd.DataFrame({"lost": -change["old"], "gain": change["learning"]}).reset_index()


def splits(table: pd.DataFrame, end: pd.DataFrame, seeds: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield `table` on each choice of so many seeds, and each row's means at the `end` of the others."""
    for chosen in combinations(end["seed"].unique(), seeds):
        yield table[table["seed"].isin(chosen)], _means(end[~end["seed"].isin(chosen)])


def agreement(table: pd.DataFrame, end: pd.DataFrame, measure: str) -> float:
    """Return Kendall's τ of the rows' order on one seed and their order at the end of the others."""
    pairs = ((_means(seen)[measure], rest[measure]) for seen, rest in splits(table, end, 1))
    return fmean(kendalltau(seen, rest[seen.index]).statistic for seen, rest in pairs)


def candidates(table: pd.DataFrame) -> list[Candidate]:
    """Return each row as the rule reads it. Results after a fifth have no sampling errors or costs."""
    table = table.reindex(columns=["strategy", "seed", *MEASURES, "gain_margin", "update_tokens"]).fillna(0)
    return [
        Candidate(
            label=label,
            gain=Gap(runs["gain"].mean()),
            has_learned=runs["gain"].mean() > 0,
            loss=Gap(runs["lost"].mean()),
            gain_by_seed=dict(zip(runs["seed"], runs["gain"], strict=True)),
            sampling_error=runs["gain_margin"].mean() / saved.ERRORS_IN_A_MARGIN,
            tokens=runs["update_tokens"].iloc[0],
        )
        for label, runs in table.groupby("strategy")
    ]


def advised(table: pd.DataFrame, budget: float) -> str | None:
    """Return the row that `compare` would advise, or None for not updating."""
    return decide(candidates(table), budget).strategy


def picks(table: pd.DataFrame, end: pd.DataFrame, seeds: int, budget: float) -> list[bool]:
    """Tell, for each choice of so many seeds, whether it advises what the end of all seeds does."""
    winner = advised(end, budget)
    return [advised(seen, budget) == winner for seen, _ in splits(table, end, seeds)]


def keeps_budget(said: pd.DataFrame, end: pd.DataFrame, budget: float) -> list[bool]:
    """Tell, for each of these runs, whether its row ends within the budget on the other seeds."""
    return [
        rest.loc[label, "lost"] <= budget for seen, rest in splits(said, end, 1) for label in seen["strategy"]
    ]


def leads_hold(end: pd.DataFrame, seeds: int, only: Strength | None = None) -> list[bool]:
    """Tell, for each lead in `gain` on so many seeds, whether the other seeds show it too.

    With `only`, just the leads of that strength count.
    """
    held = []
    for seen, rest in splits(end, end, seeds):
        ranked = sorted(candidates(seen), key=lambda row: -row.gain.points)
        for ahead, behind in combinations(ranked, 2):
            lead = ahead.lead_over(behind)
            if only in (None, strength(lead, seeds)):
                held.append(
                    lead.points * (rest.loc[ahead.label, "gain"] - rest.loc[behind.label, "gain"]) > 0
                )
    return held


def _means(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby("strategy")[MEASURES].mean()
