"""A sweep's trials as an Optuna study, from which the search draws and the report reads importances."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from sim.results.decision.on_trials import judge, ranked
from sim.results.storage.space import Choice, Range
from sim.results.storage.sweep_state import SweepState, Trial

LEAST_TRIALS_FOR_IMPORTANCE = 8
WORST = -1e6


def importance(state: SweepState) -> dict[str, float]:
    """Return each key's share, by PED-ANOVA, of what sets the best third of the trials apart from all."""
    if state.ended < LEAST_TRIALS_FOR_IMPORTANCE or len(state.space.dimensions) < 2:
        return {}
    with quiet():
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
        return optuna.importance.get_param_importances(as_study(state, pareto=False), evaluator=evaluator)


def as_study(state: SweepState, pareto: bool) -> optuna.Study:
    """Return the trials as an Optuna study.

    TPE uses only their order, so unless `pareto`, their rank serves as the value, budget and all.
    """
    study = optuna.create_study(directions=["maximize", "maximize"] if pareto else ["maximize"])
    dimensions = state.space.dimensions

    def add(trial: Trial, **outcome: Any) -> None:
        params = {
            key: values.values.index(trial.settings[key])
            if isinstance(values, Choice)
            else trial.settings[key]
            for key, values in dimensions.items()
            if key in trial.settings
        }
        distributions = {key: distribution(dimensions[key]) for key in params}
        study.add_trial(create_trial(params=params, distributions=distributions, **outcome))

    ranks = {trial.number: rank for rank, trial in enumerate(ranked(state))}
    for trial in state.trials:
        if not trial.is_over:
            add(trial, state=TrialState.RUNNING)
        elif not pareto:
            add(trial, value=-ranks[trial.number])
        elif trial.status == "completed":
            judgement = judge(trial.reports[-1], state)
            add(trial, values=[judgement.score, -judgement.lost])
        else:
            add(trial, values=[WORST, WORST])
    return study


def distribution(values: Choice | Range) -> BaseDistribution:
    """Return the Optuna distribution of a searched key."""
    if isinstance(values, Choice):
        return CategoricalDistribution(range(len(values.values)))  # By index, since a choice may be a list.
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), values.log, max(1, int(values.step or 1)))
    return FloatDistribution(values.low, values.high, values.log, values.step)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence Optuna's log and all warnings, for the length of the block."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
