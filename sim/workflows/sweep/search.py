"""Choosing the next trial's values, and stopping poor trials. Both need only `sweep.json` to resume."""

import itertools
import math
from collections.abc import Iterator
from random import Random

import optuna
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler

from sim.results.decision.on_trials import judge
from sim.results.decision.optuna_study import as_study, distribution, quiet
from sim.results.storage.space import Choice, Point
from sim.results.storage.sweep_state import Report, SweepState, Trial

GUIDED_TRIES, ALL_TRIES = 5, 200
LEAST_RANDOM_TRIALS = 4


def candidates(state: SweepState, seed: int) -> Iterator[Point]:
    """Yield points for the next trial, of which the first that has not been tried is taken.

    Tune's `OptunaSearch` cannot do this: a trial's value here is its rank, which later trials change.
    """
    dimensions, rules = state.space.dimensions, state.rules
    if rules.search == "grid":
        grid = list(itertools.product(*(values.grid(rules.grid_points) for values in dimensions.values())))
        # Shuffled, so that a part of the grid is a fair sample of it.
        Random(f"{seed}/grid").shuffle(grid)
        yield from (dict(zip(dimensions, values, strict=True)) for values in grid)
        return
    rng = Random(f"{seed}/search/{len(state.trials)}")
    with quiet():
        study = as_study(state, rules.objective == "pareto")
    for attempt in range(ALL_TRIES):
        with quiet():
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
            drawn = study.ask({key: distribution(values) for key, values in dimensions.items()}).params
        yield {
            key: values.values[drawn[key]] if isinstance(values, Choice) else values.tidy(drawn[key])
            for key, values in dimensions.items()
        }


def _good_trials(count: int) -> int:
    """Return how many of `count` trials TPE takes as good: a quarter, and at most 25.

    Optuna's tenth would be a single trial in a short sweep, and send the next ones to empty corners.
    """
    return min(math.ceil(count / 4), 25)


class EarlyStopping:
    """Tune's ASHA scheduler, which at each rung stops the less promising half of the trials.

    Args:
        state: The sweep. What its trials have reported so far counts at the rungs.
    """

    def __init__(self, state: SweepState) -> None:
        self._state = state
        self._scheduler = ASHAScheduler(
            time_attr="progress",
            metric="promise",
            mode="max",
            max_t=100,
            grace_period=state.rules.grace,
            reduction_factor=2,
            stop_last_trials=False,
        )
        self._added: dict[str, TuneTrial] = {}
        for trial in state.trials:
            for report in trial.reports:
                self.should_stop(trial, report)

    def should_stop(self, trial: Trial, report: Report) -> bool:
        """Record a trial's report, and tell whether the trial ends there."""
        if not self._state.rules.asha or self._state.rules.objective == "pareto":
            return False
        if trial.name not in self._added:
            self._added[trial.name] = TuneTrial(trial.name, trial_id=trial.name, stub=True)
            self._scheduler.on_trial_add(None, self._added[trial.name])
        result = {"progress": report.progress, "promise": judge(report, self._state).promise}
        return self._scheduler.on_trial_result(None, self._added[trial.name], result) == ASHAScheduler.STOP
