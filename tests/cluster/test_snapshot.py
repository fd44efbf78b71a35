"""A state comes back from its JSON as it was, types included."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cluster.training.snapshot import Encoder, Snapshot

PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
TUPLES = st.lists(PLAIN | st.tuples(PLAIN), max_size=2).map(tuple)


def round_trip(value):
    tree = json.loads(json.dumps(Encoder().encode(value, "it")))
    return tree, Snapshot(tree, {}).decode(tree)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(PLAIN | TUPLES, TUPLES | st.lists(PLAIN, max_size=2), max_size=3))
@example({1: (), 2: ()})
@example({1: ("a",), 2: ("b", "c")})
def test_a_dict_comes_back(table):
    assert repr(round_trip(table)[1]) == repr(table)


@pytest.mark.parametrize("size", [1, 500])
def test_a_table_of_plain_values_is_stored_as_a_few_columns(size):
    table = {number: (f"q{number}", "", None) for number in range(size)}
    tree, found = round_trip(table)
    assert found == table and len(tree["columns"]) == 4
