"""The search for the part of an update's feedback that passes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.runtime.deployment.bisection import MOST_TRIALS, passing_part, split_point
from strategies import Example

ROWS = [Example((number,), (), ()) for number in range(8)]


def search(losses, harmful, retried=()):
    trials = []

    def passes(rows):
        trials.append(rows)
        return not harmful & {ROWS.index(row) for row in rows}

    kept = passing_part(dict(zip(ROWS, losses, strict=True)), {ROWS[n] for n in retried}, passes)
    return {ROWS.index(row) for row in kept}, len(trials)


@pytest.mark.parametrize("harmful", range(8))
@pytest.mark.parametrize("losses", [[1.0] * 8, range(8)], ids=["equal", "rising"])
def test_one_harmful_row_is_found_wherever_it_ranks(losses, harmful):
    assert search(losses, {harmful})[0] == set(range(8)) - {harmful}


def test_an_outlier_takes_one_trial_and_known_suspects_take_no_more():
    assert search([2, 3, 2, 11, 4, 3, 2, 3], {3}) == (set(range(8)) - {3}, 1)
    assert search([2, 3, 2, 3, 9, 8, 9, 10], {4, 5, 6, 7}, retried=[4, 5, 6]) == ({0, 1, 2, 3}, 1)


def test_the_trials_are_bounded():
    assert search(range(8), set(range(8))) == (set(), MOST_TRIALS)


@given(st.lists(st.floats(0, 20), min_size=2, max_size=12).map(sorted))
def test_the_split_leaves_the_least_variance(values):
    def spread(place):
        return sum(len(part) * np.var(part) for part in (values[:place], values[place:]))

    assert spread(split_point(values)) == pytest.approx(min(map(spread, range(1, len(values)))), abs=1e-6)
