"""What makes a trial good: it learns the most within a budget of forgetting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sim.metrics.scorecard import Metrics, Scorecard
from sim.results.sweep_state import Report, SweepState, Trial

OVERSHOOT_COST = 10
"""The points of score that each point beyond the budget cancels, in a trial that is under way."""
LEARNED, OVER_BUDGET, NOTHING = VERDICTS = ("learned", "over budget", "learned nothing")


@dataclass(frozen=True)
class Judgement:
    """A trial's standing under the sweep's objective."""

    score: float
    gain: float
    """The rise of the task's own score, whatever the objective."""
    lost: float
    """How much the trial has forgotten, in the budget's unit."""
    overshoot: float
    verdict: str

    @property
    def promise(self) -> float:
        """One number, by which unfinished trials are compared."""
        return self.score - OVERSHOOT_COST * self.overshoot


def learning_weights(card: Scorecard) -> dict[str, float]:
    """Return the weights of the score that says how much was learned."""
    return {metric.key: metric.sign for metric in card.learning}


def score_weights(state: SweepState) -> Mapping[str, float]:
    """Return the weights of the score that the sweep's objective ranks by."""
    card, rules = state.scorecard, state.rules
    if rules.objective != "weighted":
        return learning_weights(card)
    weights = {key: card.by_key[key].sign for key in card.headline} | rules.weights
    return {key: weight for key, weight in weights.items() if key in (*card.by_key, *card.means) and weight}


def judge(report: Report, state: SweepState) -> Judgement:
    """Judge a trial by one of its reports."""
    card, rules, learning = state.scorecard, state.rules, learning_weights(state.scorecard)
    # A metric that is missing at one end counts as unchanged, and not as 0.
    now, initial = _filled(report.metrics, report.initial), _filled(report.initial, report.metrics)
    # Rounded, so that losing exactly the budget keeps it.
    gain = round(_sum(now, learning) - _sum(initial, learning), 6)
    lost = round(card.lost(initial, now), 6)
    overshoot = 0.0 if rules.objective == "weighted" else max(0.0, lost - rules.budget)
    # Without answerable test questions there is no `far`, and only `ukr` shows a model that always abstains.
    is_wrecked = not (now[card.kept.key] or card.kept.lower_is_better)
    verdict = NOTHING if gain < rules.min_gain or is_wrecked else OVER_BUDGET if overshoot else LEARNED
    return Judgement(round(_sum(now | report.means, score_weights(state)), 6), gain, lost, overshoot, verdict)


def ranked(state: SweepState) -> list[Trial]:
    """Return the trials that are over, from best to worst: completed, then stopped, then failed."""

    def place(trial: Trial) -> tuple[float, ...]:
        if trial.status == "failed":
            return (2,)
        last = trial.reports[-1]
        judgement = judge(last, state)
        if trial.status == "stopped":
            return 1, -last.progress, -judgement.promise
        return 0, VERDICTS.index(judgement.verdict), judgement.overshoot, -judgement.score, judgement.lost

    return sorted((trial for trial in state.trials if trial.is_over), key=place)


def best(state: SweepState) -> Trial | None:
    """Return the best completed trial, if any: the winner if its verdict is `LEARNED`, else the nearest."""
    return next((trial for trial in ranked(state) if trial.status == "completed"), None)


def on_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """Tell, for each point, whether no other is at least as high in both of its numbers."""
    return [not any(a >= x and b >= y and (a, b) != (x, y) for a, b in points) for x, y in points]


def _filled(metrics: Metrics, other: Metrics) -> Metrics:
    return other | {key: value for key, value in metrics.items() if value is not None or key not in other}


def _sum(metrics: Metrics, weights: Mapping[str, float]) -> float:
    return sum(weight * (metrics.get(key) or 0) for key, weight in weights.items())
