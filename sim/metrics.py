"""Each task's metric keys, and what they mean. docs/method.md and docs/dialogue.md define them."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from sim.wording import figure

METRICS = {
    "efr": "errors fixed by their own update",
    "ukr": "upstream test set",
    "ekr": "unanswerable queries seen",
    "ekg": "held-out unanswerable questions",
    "okr": "OOD queries seen",
    "okg": "held-out OOD questions",
    "csr": "all queries, as they were served",
    "far": "false abstentions (lower is better)",
}
PERPLEXITIES = ("reply_ppl", "web_ppl")
LOWER_IS_BETTER = ("far", *PERPLEXITIES)
Metrics = dict[str, float | None]
"""Percentages and perplexities by key; None for one that was not measured, or whose set is empty."""


@dataclass(frozen=True)
class Scorecard:
    """How the runs of one task are measured and shown."""

    meanings: Mapping[str, str]
    compared: tuple[str, ...]
    """The columns of a comparison. `efr_mean` is the mean of `efr` over the episodes."""
    headline: tuple[str, ...]
    """The metric of forgetting, the main one of learning, and any others to read beside them."""
    learning: Mapping[str, float]
    """The weights of a sweep's score."""
    budget_unit: str
    heading: str
    """Of the column of `meanings`."""
    caption: str
    """Of a comparison's table."""
    episode: str
    lessons: str
    """What an update learns from."""

    @property
    def kept(self) -> str:
        return self.headline[0]

    @property
    def learned(self) -> str:
        return self.headline[1]

    @property
    def means(self) -> list[str]:
        """The columns that are a metric's mean over the episodes."""
        return [key for key in self.compared if key not in self.meanings]

    def lost(self, initial: Metrics, now: Metrics) -> float:
        """How much was forgotten, in `budget_unit`."""
        before, after = initial[self.kept] or 0, now[self.kept] or 0
        return 100 * (after / before - 1) if self.kept in PERPLEXITIES else before - after

    def in_brief(self, metrics: Metrics) -> str:
        return ", ".join(f"{key} {reading(key, metrics[key])}" for key in self.headline)


QA = Scorecard(
    METRICS,
    compared=("efr_mean", "ukr", "ekr", "ekg", "okr", "okg", "far", "csr"),
    headline=("ukr", "ekg", "far", "okg"),
    learning={"ekg": 1.0, "far": -1.0, "okg": 1.0},
    budget_unit="points of ukr",
    heading="in percent",
    caption="Percent, at the final step; efr is the mean over episodes.",
    episode="episode",
    lessons="errors",
)
DIALOGUE = Scorecard(
    {
        "choice_acc": "true replies chosen, in percent",
        "reply_ppl": "perplexity of replies (lower is better)",
        "web_ppl": "perplexity of web text (lower is better)",
    },
    compared=("choice_acc", "reply_ppl", "web_ppl"),
    headline=("web_ppl", "reply_ppl", "choice_acc"),
    learning={"choice_acc": 1.0, "reply_ppl": -1.0},
    budget_unit="percent of web_ppl",
    heading="on held-out data",
    caption="After the last epoch; choice_acc is in percent, and lower perplexities are better.",
    episode="epoch",
    lessons="turns",
)
SCORECARDS = {"qa": QA, "dialogue": DIALOGUE}


def scorecard_of(keys: Container[str]) -> Scorecard:
    """That of the task which has these metrics."""
    return next(card for card in SCORECARDS.values() if card.kept in keys)


def reading(key: str, value: float | None, missing: str = "–", signed: bool = False) -> str:
    return figure(value, missing, signed, decimals=2 if key in PERPLEXITIES else 1)


def with_unit(key: str) -> str:
    return key if key in PERPLEXITIES else f"{key}, %"


def percent(outcomes: list[bool]) -> float | None:
    return 100 * sum(outcomes) / len(outcomes) if outcomes else None
