"""Choosing the next trial's values. It needs only the ledger, so a resumed sweep has no state to restore."""

import itertools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from sim.tuning.ledger import Ledger, Trial
from sim.tuning.objective import judge, ranked
from sim.tuning.space import Choice, Point, Range

GUIDED_TRIES, ALL_TRIES = 5, 200
LEAST_RANDOM_TRIALS = 4
LEAST_TRIALS_FOR_IMPORTANCE = 8
WORST = -1e6


def candidates(ledger: Ledger, seed: int) -> Iterator[Point]:
    """Points for the next trial, of which the first that has not been tried is taken."""
    dimensions, rules = ledger.space.dimensions, ledger.rules
    if rules.search == "grid":
        grid = list(itertools.product(*(values.grid(rules.grid_points) for values in dimensions.values())))
        # Shuffled, so that a part of the grid is a fair sample of it.
        Random(f"{seed}/grid").shuffle(grid)
        yield from (dict(zip(dimensions, values, strict=True)) for values in grid)
        return
    rng = Random(f"{seed}/search/{len(ledger.trials)}")
    with _quiet():
        study = _study(ledger, rules.objective == "pareto")
    for attempt in range(ALL_TRIES):
        with _quiet():
            if rules.search == "optuna" and attempt < GUIDED_TRIES:
                study.sampler = optuna.samplers.TPESampler(
                    n_startup_trials=max(LEAST_RANDOM_TRIALS, len(dimensions) + 1),
                    multivariate=True,
                    constant_liar=True,
                    gamma=_good_trials,
                    seed=rng.getrandbits(32),
                )
            else:
                study.sampler = optuna.samplers.RandomSampler(rng.getrandbits(32))
            drawn = study.ask({key: _distribution(values) for key, values in dimensions.items()}).params
        yield {
            key: values.values[drawn[key]] if isinstance(values, Choice) else values.tidy(drawn[key])
            for key, values in dimensions.items()
        }


def importance(ledger: Ledger) -> dict[str, float]:
    """Each key's share, by PED-ANOVA, of what sets the best third of the trials apart from all of them."""
    if ledger.ended < LEAST_TRIALS_FOR_IMPORTANCE or len(ledger.space.dimensions) < 2:
        return {}
    with _quiet():
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
        return optuna.importance.get_param_importances(_study(ledger, False), evaluator=evaluator)


def _study(ledger: Ledger, pareto: bool) -> optuna.Study:
    """TPE uses only the order of the trials, so their rank serves as the value, budget and all."""
    study = optuna.create_study(directions=["maximize"] * (1 + pareto))
    dimensions = ledger.space.dimensions

    def add(trial: Trial, **outcome: Any) -> None:
        params = {
            key: values.values.index(trial.settings[key])
            if isinstance(values, Choice)
            else trial.settings[key]
            for key, values in dimensions.items()
            if key in trial.settings
        }
        distributions = {key: _distribution(dimensions[key]) for key in params}
        study.add_trial(create_trial(params=params, distributions=distributions, **outcome))

    ranks = {trial.number: rank for rank, trial in enumerate(ranked(ledger))}
    for trial in ledger.trials:
        if not trial.is_over:
            add(trial, state=TrialState.RUNNING)
        elif not pareto:
            add(trial, value=-ranks[trial.number])
        elif trial.status == "completed":
            judgement = judge(trial.reports[-1], ledger.rules)
            add(trial, values=[judgement.score, -judgement.lost])
        else:
            add(trial, values=[WORST, WORST])
    return study


def _good_trials(count: int) -> int:
    """Optuna's tenth would be a single trial in a short sweep, and send the next ones to empty corners."""
    return min(math.ceil(count / 4), 25)


def _distribution(values: Choice | Range) -> BaseDistribution:
    if isinstance(values, Choice):
        return CategoricalDistribution(range(len(values.values)))  # By index, since a choice may be a list.
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), values.log, max(1, int(values.step or 1)))
    return FloatDistribution(values.low, values.high, values.log, values.step)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
