"""How often the advice on a log with replies is right, on invented logs whose truth is known.

python -m benchmarks.deciding.advice [LOGS]    prints a table, from 50 logs for each cell

No model is trained. The deployed model is right on 70% of the queries, and three strategies move from there
to a set accuracy in the course of the replay. Their answers go through the real judge and the real advice.
"""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sim.core.samples import Sample
from sim.metrics.builtin import METRICS
from sim.metrics.scorecard import Scorecard
from sim.results.decision.on_log import decide_on_log
from sim.results.decision.rule import Verdict
from sim.results.run import Run
from sim.results.storage.migrations import FORMAT
from sim.results.storage.summary import Summary
from sim.scorers.judge import Judge
from sim.scorers.matching import Label
from strategies import Answer

REPLAYED, LATER, LOGGED_ACCURACY = 1800, 600, 0.7
"""The parts of a log of 3,000 rows, and the share of its replies that are right."""
SHARED = 0.8
"""The share of the variance of a model's luck that is the query's own, and so the same for all models."""
JUDGE = Judge(Label())
CARD = Scorecard(metrics=(METRICS["ukr"].definition(), METRICS["later"].definition()))


class InventedRun(Run):
    """A completed run on a log that has only the tables that the advice reads, and no folder."""

    def __init__(self, queries, later, held_out, **facts):
        self.path = Path("invented")
        self.facts = Summary(format=FORMAT, status="completed", scorecard=CARD, **facts)
        self.config = {
            "strategy": "",
            "model": {"name": "f_0", "lora": {"rank": None}},
            "stream": {"size": 200},
            "gate": {},
        }
        self.queries, self.later, self.held_out = queries, later, held_out


@dataclass(frozen=True)
class Habits:
    """How users give feedback."""

    on_right: float = 0.2
    """The chance that a right reply gets any."""
    on_wrong: float = 0.5
    corrected: float = 0.3
    """The share of the thumbs-down that come with the right answer."""
    mistaken: float = 0.0
    """The chance that a verdict is the wrong one."""
    on_hard: float = 1.0
    """The factor on the chance of feedback for the harder half of the queries. The advice assumes 1."""


HABITS = {
    "Every reply labelled": Habits(1, 1, 1),
    "Thumbs, and some corrections": Habits(),
    "The same, 5% of it mistaken": Habits(mistaken=0.05),
    "The same, half as often on hard queries": Habits(on_hard=0.5),
    "Every error corrected, and nothing else": Habits(0, 1, 1),
    "Half of the errors corrected, and nothing else": Habits(0, 0.5, 1),
    "Thumbs alone": Habits(corrected=0),
}


def replies(rng, ease, accuracy):
    """Each query's reply: `right`, or one of two wrong labels."""
    luck = np.sqrt(SHARED) * ease + np.sqrt(1 - SHARED) * rng.normal(size=len(ease))
    return np.where(
        luck > ndtri(1 - accuracy), "right", rng.choice(["usual", "rare"], len(ease), p=[0.7, 0.3])
    )


def feedback(rng, logged, ease, habits):
    """Return a logged reply with its right answer, if a user gave that, and whether a user rejected it."""
    seems_right = (logged == "right") != (rng.random() < habits.mistaken)
    chance = (habits.on_right if seems_right else habits.on_wrong) * (habits.on_hard if ease < 0 else 1)
    if rng.random() >= chance:
        return logged, None, False
    if seems_right:
        return logged, logged, False
    correction = "rare" if logged == "right" else "right"
    return logged, correction if rng.random() < habits.corrected else None, True


@cache
def judged(entry, text):
    """Return the columns that the advice reads of a query with this `feedback`, answered with `text`."""
    logged, answer, is_rejected = entry
    known = {"answers": (answer,)} if answer else {"judged": False}
    sample = Sample("", **known, rejected=logged if is_rejected else None, logged=logged)
    (row,) = JUDGE.rows(JUDGE.outcomes([sample], [Answer(text)]))
    return {
        name: row.get(name) for name in ("correct", "rejected", "logged", "logged_correct", "repeats_logged")
    }


def run(label, log, first, answers):
    """What the advice reads of a run that gave these answers, where the first version gave `first`."""
    rows = pd.DataFrame(list(map(judged, log, answers))).assign(question=range(len(log)))
    was_right = [row["correct"] for row in map(judged, log, first)]
    is_tested = (rows.index >= REPLAYED) & np.array([bool(answer) for _, answer, _ in log])
    return InventedRun(
        queries=rows[:REPLAYED],
        later=rows[REPLAYED:].reset_index(drop=True),
        held_out=rows.assign(set="later", initial_correct=was_right)[is_tested],
        parts=[label],
        learns=label != "frozen",
        logged_replies=REPLAYED,
    )


def invented(seed, gain, habits, start=None, strategies=3):
    """Return a comparison's rows, and each one's true gain over the logged replies on the later queries.

    Every strategy ends `gain` points above the logged replies, on average. They all begin from the model
    that wrote the log or, with `start`, from another model of that accuracy.
    """
    rng = np.random.default_rng(seed)
    ease = rng.normal(size=REPLAYED + LATER)
    logged = replies(rng, ease, LOGGED_ACCURACY).tolist()
    log = [feedback(rng, text, how_easy, habits) for text, how_easy in zip(logged, ease, strict=True)]
    first = replies(rng, ease, start).tolist() if start else logged
    answers = {"frozen": first}
    for number in range(strategies):
        has_learned = rng.random(len(ease)) < np.arange(len(ease)) / REPLAYED
        last = replies(rng, ease, LOGGED_ACCURACY + gain / 100)
        answers[f"strategy{number}"] = np.where(has_learned, last, first).tolist()

    def accuracy(texts):
        return 100 * texts[REPLAYED:].count("right") / LATER

    rows = {label: [run(label, log, first, texts)] for label, texts in answers.items()}
    return rows, {label: accuracy(texts) - accuracy(logged) for label, texts in answers.items()}


def outcome(seed, gain, habits, start):
    """Tell whether an update is advised, called clear or advised against, and whether the bounds hold."""
    decision = decide_on_log(invented(seed, gain, habits, start)[0], budget=3)
    row, lead = decision.row, decision.candidates[0].logged.lead
    is_advised = decision.verdict is Verdict.UPDATE
    is_clear = is_advised and row.held_out.is_clear_gain and row.logged.is_certain
    return is_advised, is_clear, decision.verdict is Verdict.DO_NOT_UPDATE, lead.low <= gain <= lead.high


def main(logs=50):
    cases = {"−15, from a starter": (-15, 0.3), "0": (0, None), "+5": (5, None), "+15": (15, None)}
    print("Percent of the logs: update advised (called clear) / advised against. The rest cannot tell.")
    print("| Feedback | " + " | ".join(cases) + " | Bounds hold the true gain |")
    for name, habits in HABITS.items():
        shares = [
            100 * np.mean([outcome(seed, gain, habits, start) for seed in range(logs)], axis=0)
            for gain, start in cases.values()
        ]
        cells = [f"{advised:.0f} ({clear:.0f}) / {against:.0f}" for advised, clear, against, _ in shares]
        print(f"| {name} | {' | '.join(cells)} | {np.mean(shares, axis=0)[3]:.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
