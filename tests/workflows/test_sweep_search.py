"""Choosing values, and stopping trials early."""

import math
from statistics import fmean

import pytest

from sim.resolve.components import Components
from sim.resolve.load import load_config
from sim.results.decision.optuna_study import importance
from sim.results.storage.sweep_state import SweepState, Trial
from sim.workflows.sweep.search import EarlyStopping, candidates
from tests.support.sweep_states import add, report, state_of

SPACE = {"update.lr": {"loguniform": [1e-6, 1]}, "params.er.buffer_size": {"lograndint": [1, 1000]}}


def searched(trials, seed=0, space=SPACE, **rules):
    """Only the rate matters: a higher one learns more, and above 1e-3 it breaks the budget."""
    state = state_of(space=space, **rules)
    for _ in range(trials):
        tried = [trial.settings for trial in state.trials]
        point = next(point for point in candidates(state, seed) if point not in tried)
        height = math.log10(point["update.lr"]) + 6
        add(state, point, report(ukr=80 - height, ekg=15 * height))
    return state


def test_optuna_closes_in_on_the_edge_of_the_budget_and_random_search_does_not():
    def miss(search):
        trials = [trial for seed in range(3) for trial in searched(24, seed, search=search).trials[12:]]
        return fmean(abs(math.log10(trial.settings["update.lr"]) + 3) for trial in trials)

    assert miss("optuna") < 0.6 * miss("random")


@pytest.mark.parametrize("objective", ["budget", "pareto"])
def test_a_saved_state_gives_the_next_point_of_an_unbroken_sweep(tmp_path, objective):
    searched(7, objective=objective).write(tmp_path)
    assert (
        next(candidates(SweepState.read(tmp_path), 0)) == searched(8, objective=objective).trials[-1].settings
    )


def test_a_grid_holds_each_point_once():
    state = state_of(space={"update.lr": {"loguniform": [1e-4, 1e-2]}, "seed": [1, 2]}, search="grid")
    points = sorted(tuple(point.values()) for point in candidates(state, 0))
    assert points == [(lr, seed) for lr in (1e-4, 1e-3, 1e-2) for seed in (1, 2)]


def test_importance_finds_the_value_that_matters():
    shares = importance(searched(40, search="random"))
    assert shares["update.lr"] > 0.7
    assert sum(shares.values()) == pytest.approx(1)


def progress(config, episode):
    return 100 * Components(config).stream.progress(config, episode)


def test_the_grace_period_counts_new_queries_and_ends_within_the_run():
    config = load_config("demo", {"stream": {"episodes": 4, "size": 8, "alpha": 0.5}})  # 0, 4, 6, 7 are new.
    assert [progress(config, episode) for episode in (1, 2, 4)] == [0, pytest.approx(400 / 17), 100]
    assert progress(load_config("demo", {"stream.episodes": 1}), 1) == 100
    assert progress(load_config("dialogue", {"stream.episodes": 4}), 1) == 25


@pytest.mark.parametrize(
    ("later", "stops"),
    [
        (report(24, ekg=0), False),
        (report(30, ekg=10), True),
        (report(30, ekg=60), False),
        (report(30, ekg=60, ukr=70), True),
    ],
)
def test_asha_judges_a_trial_by_those_of_before_a_resume(later, stops):
    stopping = EarlyStopping(state_of(report(30, ekg=40), report(30, ekg=50)))
    assert stopping.should_stop(Trial(number=3, settings={}), later) == stops


@pytest.mark.parametrize("rules", [{"asha": False}, {"objective": "pareto"}])
def test_some_sweeps_stop_no_trial(rules):
    stopping = EarlyStopping(state_of(report(30, ekg=40), report(30, ekg=50), **rules))
    assert not stopping.should_stop(Trial(number=3, settings={}), report(30, ekg=10))
