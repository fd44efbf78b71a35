"""Sharing rows out among ranks and passes."""

from hypothesis import given
from hypothesis import strategies as st

from cluster.training.passes import MOST_PADDING, passes_of_rank

GROUPS = st.lists(st.lists(st.integers(1, 600), min_size=1, max_size=3), max_size=30)


@given(GROUPS, st.integers(0, 4000), st.booleans(), st.integers(1, 5))
def test_ranks_get_each_group_once_in_as_many_passes_within_the_budget(groups, tokens, pads, world_size):
    padding = MOST_PADDING if pads else None
    by_rank = [passes_of_rank(groups, tokens, padding, rank, world_size) for rank in range(world_size)]
    passes = [indices for of_rank in by_rank for indices in of_rank]
    assert len(set(map(len, by_rank))) == 1
    assert sorted(index for indices in passes for index in indices) == list(range(len(groups)))
    for indices in filter(lambda indices: len(indices) > 1, passes):
        lengths = [length for index in indices for length in groups[index]]
        size = len(lengths) * max(lengths) if pads else sum(lengths)
        assert size <= tokens and size - sum(lengths) <= MOST_PADDING
