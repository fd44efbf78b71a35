"""The candidates of a sweep: its trials, measured as `sweep.objective` says."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sim.metrics.scorecard import Metrics, Scorecard
from sim.results.decision.rule import Candidate, Decision, decide, rank
from sim.results.evidence.gaps import Gap
from sim.results.storage.sweep_state import Report, SweepState, Trial

OVERSHOOT_COST = 10
"""The points of score that each point beyond the budget cancels, in a trial that is under way."""


@dataclass(frozen=True, kw_only=True, eq=False)
class OnTrial(Candidate):
    """What a trial shows on validation data. Its `gain` is the sweep's score, which has no interval."""

    rise: float
    """The rise of the task's own score, whatever the objective."""
    budget: float

    @property
    def score(self) -> float:
        return self.gain.points

    @property
    def promise(self) -> float:
        """One number, by which unfinished trials are compared."""
        return self.score - OVERSHOOT_COST * self.overshoot(self.budget)


def budget_of(state: SweepState) -> float:
    """Return the sweep's budget of forgetting. The weighted objective has none."""
    return math.inf if state.rules.objective == "weighted" else state.rules.budget


def score_weights(state: SweepState) -> Mapping[str, float]:
    """Return the weights of the score that the sweep's objective ranks by."""
    card, rules = state.scorecard, state.rules
    if rules.objective != "weighted":
        return _learning_weights(card)
    weights = {key: card.by_key[key].sign for key in card.headline} | rules.weights
    return {key: weight for key, weight in weights.items() if key in (*card.by_key, *card.means) and weight}


def judge(report: Report, state: SweepState, label: str = "") -> OnTrial:
    """Measure a trial by one of its reports."""
    card, learning = state.scorecard, _learning_weights(state.scorecard)
    # A metric that is missing at one end counts as unchanged, and not as 0.
    now, initial = _filled(report.metrics, report.initial), _filled(report.initial, report.metrics)
    rise = round(_sum(now, learning) - _sum(initial, learning), 6)
    # Without answerable test questions there is no `far`, and only `ukr` shows a model that always abstains.
    is_wrecked = not (now[card.kept.key] or card.kept.lower_is_better)
    return OnTrial(
        label=label,
        gain=Gap(round(_sum(now | report.means, score_weights(state)), 6)),
        has_learned=rise >= state.rules.min_gain and not is_wrecked,
        loss=Gap(card.lost(initial, now)),
        rise=rise,
        budget=budget_of(state),
    )


def decide_on_trials(state: SweepState) -> Decision[OnTrial] | None:
    """Return the decision among the completed trials, or None if there is none."""
    completed = [trial for trial in state.trials if trial.status == "completed"]
    candidates = [judge(trial.reports[-1], state, trial.name) for trial in completed]
    return decide(candidates, budget_of(state)) if candidates else None


def best(state: SweepState) -> Trial | None:
    """Return the trial that wins or, if none does, the nearest. Return None if no trial has completed."""
    decision = decide_on_trials(state)
    return next((trial for trial in state.trials if decision and trial.name == decision.row.label), None)


def ranked(state: SweepState) -> list[Trial]:
    """Return the trials that are over, from best to worst: completed, then stopped, then failed."""

    def place(trial: Trial) -> tuple[float, ...]:
        if trial.status == "failed":
            return (2,)
        last = trial.reports[-1]
        if trial.status == "stopped":
            return 1, -last.progress, -judge(last, state).promise
        return 0, *rank(judge(last, state), budget_of(state))

    return sorted((trial for trial in state.trials if trial.is_over), key=place)


def on_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """Tell, for each point, whether no other is at least as high in both of its numbers."""
    return [not any(a >= x and b >= y and (a, b) != (x, y) for a, b in points) for x, y in points]


def _learning_weights(card: Scorecard) -> dict[str, float]:
    return {metric.key: metric.sign for metric in card.learning}


def _filled(metrics: Metrics, other: Metrics) -> Metrics:
    return other | {key: value for key, value in metrics.items() if value is not None or key not in other}


def _sum(metrics: Metrics, weights: Mapping[str, float]) -> float:
    return sum(weight * (metrics.get(key) or 0) for key, weight in weights.items())
