"""How far a short simulation, or one of few seeds, predicts a long one of many.

What some seeds say is checked against the end of the other seeds' streams, except in `picks`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import pandas as pd
from scipy.stats import kendalltau

from benchmarks.study import saved
from sim.results.advice import choice
from sim.results.statistics import lead

BASELINE, BOUND = "frozen", "offline"
MEASURES = ["lost", "gain"]


@dataclass(frozen=True)
class Standing:
    """A row's mean results, as the rule of `compare` reads them."""

    label: str
    lost: float
    gain: float

    @property
    def has_learned(self) -> bool:
        return self.gain > 0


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
    pairs = ((_means(own)[measure], rest[measure]) for own, rest in splits(table, end, 1))
    return fmean(kendalltau(own, rest[own.index]).statistic for own, rest in pairs)


def advised(table: pd.DataFrame, budget: float) -> str | None:
    """Return the row that `compare` would advise, or None for not updating."""
    rivals = [Standing(*row) for row in _means(table).itertuples()]
    return choice.best(rivals, budget).label if choice.eligible(rivals, budget) else None


def picks(table: pd.DataFrame, end: pd.DataFrame, seeds: int, budget: float) -> list[bool]:
    """Tell, for each choice of so many seeds, whether it advises what the end of all seeds does."""
    winner = advised(end, budget)
    return [advised(own, budget) == winner for own, _ in splits(table, end, seeds)]


def keeps_budget(said: pd.DataFrame, end: pd.DataFrame, budget: float) -> list[bool]:
    """Tell, for each of these runs, whether its row ends within the budget on the other seeds."""
    return [
        rest.loc[label, "lost"] <= budget for own, rest in splits(said, end, 1) for label in own["strategy"]
    ]


def leads_hold(end: pd.DataFrame, seeds: int, strength: choice.Strength) -> list[bool]:
    """Tell, for each lead in `gain` of this strength on so many seeds, whether the other seeds show it."""
    held = []
    for own, rest in splits(end, end, seeds):
        gains = own.pivot(index="seed", columns="strategy", values="gain")
        margins = own.groupby("strategy")["gain_margin"].mean()
        for one, other in combinations(gains, 2):
            points, width = lead(list(gains[one] - gains[other]), margins[one], margins[other])
            if choice.strength(abs(points), width) == strength:
                held.append(points * (rest.loc[one, "gain"] - rest.loc[other, "gain"]) > 0)
    return held


def _means(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby("strategy")[MEASURES].mean()
