"""Which trial wins."""

import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.results.advice.export import as_csv
from sim.results.advice.sweep_tables import trial_table
from sim.results.advice.writer import conclusion
from sim.results.decision.on_trials import best, decide_on_trials, ranked
from sim.results.storage.sweep_state import SweepState, Trial
from tests.support.sweep_states import add, report, state_of

UNCHANGED = report()
ALWAYS_ABSTAINS = report(ukr=0, ekg=100, far=100, okg=0)
percent = st.integers(1, 10).map(lambda tenth: 10.0 * tenth)
outcomes = st.lists(st.tuples(st.integers(70, 82), percent, percent, percent), min_size=1, max_size=8)


def state_with(rows, **rules):
    return state_of(*(report(ukr=u, ekg=e, far=f, okg=o) for u, e, f, o in rows), **rules)


@given(outcomes)
def test_the_winner_and_the_front_are_those_of_brute_force(rows):
    state = state_with(rows)
    learned = [(ukr, ekg - far + okg) for ukr, ekg, far, okg in rows if ekg - far + okg >= 42]
    kept = [score for ukr, score in learned if ukr >= 77]
    ukr, ekg, far, okg = rows[best(state).number - 1]
    assert bool(decide_on_trials(state).strategy) == bool(kept) and best(state) is ranked(state)[0]
    if kept:
        assert (ukr >= 77, ekg - far + okg) == (True, max(kept))
    elif learned:
        assert (ukr, ekg - far + okg) == max(learned)
    front, highest = set(), float("-inf")
    for point in sorted(set(learned), reverse=True):
        if point[1] > highest:
            front, highest = front | {point}, point[1]
    table = trial_table(state).query("pareto")
    assert set(zip(table["ukr"], table["score"], strict=True)) == front


@pytest.mark.parametrize("rules", [{}, {"budget": 100}, {"objective": "weighted"}, {"objective": "pareto"}])
def test_neither_standing_still_nor_always_abstaining_wins(rules):
    assert best(state_of(UNCHANGED, ALWAYS_ABSTAINS, report(ukr=30, ekg=10), **rules)).number == 3
    assert decide_on_trials(state_of(UNCHANGED, ALWAYS_ABSTAINS, **rules)).strategy is None


def test_always_abstaining_does_not_win_where_nothing_measures_false_abstentions():
    last = report(ukr=0, ekg=100, far=None, okg=0)
    last.initial["far"] = None
    assert decide_on_trials(state_of(last, budget=100)).strategy is None


def test_a_trial_of_format_1_whose_metrics_are_not_numbers_has_failed(tmp_path):
    state = state_of(report(ekg=50), report(ekg=10))
    state.trials[0].reports[-1].metrics["far"] = float("nan")
    state.model_copy(update={"format": 1}).write(tmp_path)
    state = SweepState.read(tmp_path)
    assert [trial.status for trial in state.trials] == ["failed", "completed"]
    assert conclusion(state).startswith("trial-002 is the best")


def test_if_no_trial_keeps_the_budget_the_nearest_is_marked():
    text = conclusion(state_of(report(ukr=60, ekg=90), report(ukr=76, ekg=20), UNCHANGED))
    assert text.startswith("No trial that learned kept the budget of 3 points of old skills kept. trial-002")


def test_the_weighted_objective_follows_its_weights():
    reports = report(ukr=80, ekg=10), report(ukr=60, ekg=50)
    winners = [best(state_of(*reports, objective="weighted", weights={"ukr": w})).number for w in (1, 3)]
    assert winners == [2, 1]


def test_a_weight_can_be_on_a_mean_over_the_episodes():
    steady, late = report(ukr=80, ekg=10, efr=20), report(ukr=80, ekg=10, efr=90)
    steady.means, late.means = {"efr_mean": 60}, {"efr_mean": 40}
    states = [state_of(steady, late, objective="weighted", weights={key: 1}) for key in ("efr_mean", "efr")]
    assert [best(state).number for state in states] == [1, 2]


def test_a_stopped_or_failed_trial_never_wins():
    state = state_of(report(50, ekg=99))
    state.trials.append(Trial(number=2, settings={"seed": 1}, status="failed", reports=[report(50, ekg=99)]))
    assert (best(state), conclusion(state)) == (None, "No trial has completed.")
    assert trial_table(state)["ekg"].isna().tolist() == [False, True]


def test_users_text_in_the_table_is_no_formula():
    state = state_of(space={"model.abstention": ["=1+1", "none"], "update.clip": [None, 1]})
    add(state, {"model.abstention": "=1+1", "update.clip": None}, report(ukr=90))
    row = pd.read_csv(io.StringIO(as_csv(trial_table(state))), dtype=str, keep_default_na=False).iloc[0]
    assert row[["model.abstention", "update.clip", "ukr_lost", "rank"]].tolist() == [
        "'=1+1",
        "null",
        "-10.0",
        "1",
    ]
