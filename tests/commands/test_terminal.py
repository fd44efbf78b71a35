"""What the terminal says of the time left."""

import pytest

from sim.commands.terminal import seconds_left


@pytest.mark.parametrize(
    ("done", "at_once", "left"),
    [(0, 1, None), (2, 1, 120), (1, 2, 120), (2, 2, 120), (3, 2, 30), (5, 2, None)],
)
def test_runs_side_by_side_count_as_one_round(done, at_once, left):
    assert seconds_left(60, done, 6, at_once) == left
