"""Choosing the next trial's values. It needs only `sweep.json`, so resuming has no state to restore."""

import itertools
import math
from collections.abc import Iterator
from random import Random

import optuna

from sim.results.space import Choice, Point
from sim.results.study import as_study, distribution, quiet
from sim.results.sweep_state import SweepState

GUIDED_TRIES, ALL_TRIES = 5, 200
LEAST_RANDOM_TRIALS = 4


def candidates(state: SweepState, seed: int) -> Iterator[Point]:
    """Yield points for the next trial, of which the first that has not been tried is taken."""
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
