"""The claims of "Continual Model Evolvement with Inner-Product Restriction", and the rules of a verdict.

The bounds, the margins and the rules were all fixed before any of the study's runs on the test sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from sim.results.evidence.statistics import interval

HOLDS, FAILS, SMALL, UNKNOWN = "holds", "fails", "under the margin", "cannot tell"
POINTS = 3
"""The margin of a gap in old skills, which is the usual budget of forgetting."""
PERCENT = 10
"""The margin of a gap in the weights' shift."""


@dataclass(frozen=True)
class Level:
    """A claim that a row's measure lies above a bound, or with `sign` −1 below it."""

    text: str
    row: str
    measure: str
    sign: int
    bound: float

    @property
    def rows(self) -> list[str]:
        return [self.row]

    def values(self, by_seed: pd.DataFrame) -> pd.Series:
        """Return what is tested, for each seed. `by_seed` has the measure, with a column for each row."""
        return by_seed[self.row]

    def verdict(self, values: Sequence[float]) -> str:
        """Judge by the side of the bound on which the whole 95% interval lies."""
        mean, width = interval(values)
        beyond = self.sign * (mean - self.bound)
        return HOLDS if beyond > width else FAILS if beyond < -width else UNKNOWN


@dataclass(frozen=True)
class Gap:
    """A claim that a row's measure is lower than another row's, in its own unit or in percent of that."""

    text: str
    row: str
    other: str
    measure: str = "lost"
    margin: float = POINTS
    in_percent: bool = False

    @property
    def rows(self) -> list[str]:
        return [self.row, self.other]

    def values(self, by_seed: pd.DataFrame) -> pd.Series:
        """Return the row's advantage on each seed. `by_seed` has the measure, with a column for each row."""
        gap = by_seed[self.other] - by_seed[self.row]
        return 100 * gap / by_seed[self.other] if self.in_percent else gap

    def verdict(self, values: Sequence[float]) -> str:
        """Judge by the 95% interval. A claim fails once an advantage as large as the margin is ruled out."""
        mean, width = interval(values)
        if abs(mean) + width < self.margin:
            return SMALL
        return HOLDS if mean > width else FAILS if mean + width < self.margin else UNKNOWN


def _moves_less(name: str, row: str, other: str) -> Gap:
    return Gap(f"{name} moves the weights less than `{other}`", row, other, "shift_ppm", PERCENT, True)


CLAIMS: list[Level | Gap] = [
    Level("Fine-tuning loses over 10 points", "finetune", "lost", 1, 10),
    Level("L2 loses over 10 points", "l2", "lost", 1, 10),
    Gap("Replay loses less than fine-tuning", "er", "finetune"),
    Gap("Random replay loses less than MIR", "er", "mir"),
    Gap("IP-Reg loses less than replay alone", "er+ip_reg", "er"),
    Gap("Comb. loses less than MIR alone", "mir+ip_reg+l2", "mir"),
    Level("IP-Optim loses under 3 points", "er+ip_optim", "lost", -1, 3),
    Level("IP-Optim fixes under 25% of errors", "er+ip_optim", "efr_mean", -1, 25),
    _moves_less("IP-Reg", "er+ip_reg", "er"),
    _moves_less("IP-Optim", "er+ip_optim", "er"),
    _moves_less("Comb.", "mir+ip_reg+l2", "mir"),
]


TABLE_1 = pd.DataFrame.from_dict(
    {
        "frozen": (0.0, 86.5, 0.0, 0.0, 47.2, 41.7),
        "finetune": (98.9, 60.2, 90.3, 69.4, 80.2, 49.0),
        "l2": (98.0, 43.2, 96.1, 77.8, 69.3, 45.7),
        "er": (95.0, 76.0, 96.1, 61.5, 85.2, 53.5),
        "er+ip_reg": (92.0, 80.5, 92.2, 48.3, 88.8, 56.6),
        "er+ip_optim": (6.2, 86.1, 47.4, 29.5, 53.1, 50.2),
        "mir": (97.8, 39.1, 98.1, 77.4, 73.2, 44.6),
        "mir+ip_reg+l2": (96.5, 81.8, 92.9, 53.5, 75.4, 52.2),
        "offline": (97.2, 81.3, 99.3, 53.5, 90.9, 56.5),
    },
    orient="index",
    columns=["efr_mean", "ukr", "ekr", "ekg", "okr", "okg"],
)
"""The paper's own results on BART-base, with an inner-product weight of 1."""


def measured(claim: Level | Gap, runs: pd.DataFrame, tag: str = "") -> list[float]:
    """Return the claim's value on each seed that has all of its rows, which bear `tag`."""
    by_seed = runs.pivot(index="seed", columns="strategy", values=claim.measure)
    values = by_seed.reindex(columns=[row + tag for row in claim.rows]).set_axis(claim.rows, axis=1)
    return list(claim.values(values.dropna()))
