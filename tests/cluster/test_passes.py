"""Dealing rows to ranks and passes."""

from hypothesis import given
from hypothesis import strategies as st

from cluster.passes import MOST_PADDING, deal


@given(st.lists(st.integers(1, 600), max_size=30), st.integers(0, 2000), st.booleans(), st.integers(1, 4))
def test_passes_hold_each_row_once_within_the_budget(lengths, tokens, pads, world_size):
    dealt = [
        deal(lengths, tokens, MOST_PADDING if pads else None, rank, world_size) for rank in range(world_size)
    ]
    assert len(set(map(len, dealt))) == 1
    groups = [[lengths[index] for index in group] for own in dealt for group in own if len(group) > 1]
    assert sorted(index for own in dealt for group in own for index in group) == list(range(len(lengths)))
    assert all((max(group) * len(group) if pads else sum(group)) <= tokens for group in groups)
    assert not pads or all(max(group) * len(group) - sum(group) <= MOST_PADDING for group in groups)


@given(st.lists(st.integers(1, 300), max_size=30), st.integers(1, 600), st.booleans(), st.integers(1, 5))
def test_ranks_get_every_row_once_in_as_many_passes(lengths, tokens, pads, world_size):
    hands = [
        deal(lengths, tokens, MOST_PADDING if pads else None, rank, world_size) for rank in range(world_size)
    ]
    groups = [group for hand in hands for group in hand]
    assert len(set(map(len, hands))) == 1
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    for own in ([lengths[index] for index in group] for group in groups if len(group) > 1):
        assert (len(own) * max(own) if pads else sum(own)) <= tokens
