from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies import Example, ReplayMemory, Reservoir

sizes = st.integers(0, 40)


@given(sizes, st.lists(sizes, max_size=6), st.integers())
def test_a_reservoir_holds_what_it_can_of_what_it_saw(capacity, additions, seed):
    reservoir, rng, seen = Reservoir(capacity), Random(seed), 0
    for count in additions:
        reservoir.add(range(seen, seen + count), rng)
        seen += count
        assert len(set(reservoir.rows)) == len(reservoir.rows) == min(capacity, seen)
        assert set(reservoir.rows) <= set(range(seen))


def test_a_reservoir_is_uniform():
    kept = Counter()
    for seed in range(4000):
        reservoir = Reservoir(3)
        reservoir.add(range(10), Random(seed))
        kept.update(reservoir.rows)
    assert [kept[row] / 4000 for row in range(10)] == pytest.approx([0.3] * 10, abs=0.025)


@given(sizes, sizes, sizes, st.floats(0, 1), st.integers())
def test_a_draw_is_full_distinct_and_in_proportion(upstream, errors, count, share, seed):
    memory = ReplayMemory(Reservoir(99, list(range(upstream))), Reservoir(99, list(range(-errors, 0))), share)
    drawn = memory.draw(count, Random(seed))
    assert len(set(drawn)) == len(drawn) == min(count, upstream + errors)
    if min(upstream, errors) >= count:
        assert abs(sum(row >= 0 for row in drawn) - share * count) <= 1


def test_newer_feedback_on_an_input_replaces_what_the_memory_holds():
    def row(token, answer):
        return Example((token,), (0,), (answer,), question=f"q{token % 2}")

    old = [row(1, "stale"), row(2, "same"), row(3, "other input")]
    memory = ReplayMemory(Reservoir(5, old[:]), Reservoir(5, old[:1]), 0.5)
    memory.drop_contradicted([row(1, "stale"), row(1, "new"), row(2, "same")])
    assert memory.rows == old[1:]
