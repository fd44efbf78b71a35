"""What makes a trial good: it learns the most within a budget of forgetting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sim.config.schema import SweepConfig
from sim.metrics import Metrics, Scorecard, scorecard_of
from sim.tuning.ledger import Ledger, Report, Trial

OVERSHOOT_COST = 10
"""In a trial that is under way, a point beyond the budget cancels this many points of its score."""
LEARNED, OVER_BUDGET, NOTHING = VERDICTS = ("learned", "over budget", "learned nothing")


@dataclass(frozen=True)
class Judgement:
    score: float
    gain: float
    """The rise of the task's own score, whatever the objective."""
    lost: float
    """In the budget's unit."""
    overshoot: float
    verdict: str

    @property
    def promise(self) -> float:
        """One number, by which unfinished trials are compared."""
        return self.score - OVERSHOOT_COST * self.overshoot


def score_weights(card: Scorecard, rules: SweepConfig) -> Mapping[str, float]:
    if rules.objective != "weighted":
        return card.learning
    return {key: weight for key, weight in rules.weights if key in card.meanings and weight}


def judge(report: Report, rules: SweepConfig) -> Judgement:
    now, initial, weighted = report.metrics, report.initial, rules.objective == "weighted"
    card = scorecard_of(now)
    # Rounded, so that losing exactly the budget keeps it.
    gain = round(_sum(now, card.learning) - _sum(initial, card.learning), 6)
    lost = round(card.lost(initial, now), 6)
    overshoot = 0.0 if weighted else max(0.0, lost - rules.budget)
    # Without answerable test questions there is no `far`, and only `ukr` shows a model that always abstains.
    verdict = (
        NOTHING if gain < rules.min_gain or not now[card.kept] else OVER_BUDGET if overshoot else LEARNED
    )
    score = round(_sum(now, score_weights(card, rules)), 6)
    return Judgement(score, gain, lost, overshoot, verdict)


def ranked(ledger: Ledger) -> list[Trial]:
    """The trials that are over, from best to worst: completed, then stopped, then failed."""

    def place(trial: Trial) -> tuple[float, ...]:
        if trial.status == "failed":
            return (2,)
        last = trial.reports[-1]
        judgement = judge(last, ledger.rules)
        if trial.status == "stopped":
            return 1, -last.progress, -judgement.promise
        return 0, VERDICTS.index(judgement.verdict), judgement.overshoot, -judgement.score, judgement.lost

    return sorted((trial for trial in ledger.trials if trial.is_over), key=place)


def best(ledger: Ledger) -> Trial | None:
    """The winner if its verdict is `LEARNED`, and otherwise the nearest."""
    return next((trial for trial in ranked(ledger) if trial.status == "completed"), None)


def on_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each point, whether no other is at least as high in both of its numbers."""
    return [not any(a >= x and b >= y and (a, b) != (x, y) for a, b in points) for x, y in points]


def _sum(metrics: Metrics, weights: Mapping[str, float]) -> float:
    return sum(weight * (metrics[key] or 0) for key, weight in weights.items())
