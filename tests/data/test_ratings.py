"""Stars, scores and comments in a log."""

from random import Random

import pytest

import sim
from tests.support.exports import feedback_of, turn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
UP, DOWN, NEITHER = (["r"], None), (None, "r"), (None, None)


def rated(values, column="rating"):
    return [
        {"id": number, "input": f"q{number}", "reply": "r", column: value}
        for number, value in enumerate(values)
    ]


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv", "log.xlsx", "log.parquet"])
@pytest.mark.parametrize(
    ("values", "scale", "wanted"),
    [
        ([1, 2, 3, 4, 5, None], None, [DOWN, DOWN, NEITHER, UP, UP, NEITHER]),
        (["1 star", "4,5", "5 Stars"], None, [DOWN, UP, UP]),
        ([1, 4, 7, 8, 10], None, [DOWN, DOWN, NEITHER, UP, UP]),
        ([0.0, 0.4, 0.5, 0.7, 1.0], None, [DOWN, DOWN, NEITHER, UP, UP]),
        ([1e-05, 0.5, 0.9], None, [DOWN, NEITHER, UP]),
        (["9E-01", "1.0E+00", "2,5E-01"], None, [UP, UP, DOWN]),
        (["1 star"], None, [DOWN]),
        ([1, 0], None, [UP, DOWN]),
        ([1, 0, -1], None, [UP, NEITHER, DOWN]),
        ([0, 1, 5], [1, 5], [NEITHER, DOWN, UP]),
        ([1, 6], [6, 1], [UP, DOWN]),
    ],
)
def test_a_number_is_read_on_its_column_s_scale_in_any_order(read, name, values, scale, wanted):
    rows = rated(values)
    Random(name).shuffle(rows)
    assert feedback_of(read(rows, name, rating_scale=scale).sort_values("input")) == wanted


@pytest.mark.parametrize("values", [[1, 2, 3], [0, 3, 5], [1, 100], [-2, 2], [-1, 5], [5, -1]])
def test_a_scale_that_is_unclear_is_asked_for(read, values):
    with pytest.raises(sim.InputError, match=r"data\.rating_scale"):
        read(rated(values))


def test_a_scale_is_not_that_of_a_column_of_thumbs_and_one_star_is_no_thumbs_up(read):
    later = [{"id": 0, "correct": 1}, {"id": 1, "correct": 0}]
    assert feedback_of(read(rated([None, 9, 9]), feedback=later, rating_scale=[0, 10])) == [UP, DOWN, UP]
    assert feedback_of(read(rated([1, 1], "stars"))) == [DOWN, DOWN]


def test_a_rating_off_the_named_scale_is_refused(read):
    with pytest.raises(sim.InputError, match="not on the scale from 1 to 5"):
        read(rated([7]), rating_scale=[1, 5])


def test_a_middling_reply_of_a_chat_is_no_example(read):
    chats = [
        {"messages": [turn("user", f"q{stars}"), turn("assistant", "r")], "stars": stars} for stars in (3, 5)
    ]
    table = read(chats)
    assert feedback_of(table) == [NEITHER, UP] and table["score"].tolist() == [0.5, 1]


def test_a_comment_is_kept_and_is_never_an_answer(read):
    rows = [
        row | {"comment": text}
        for row, text in zip(rated(["down", None, "up"]), ["too long", "odd", "N/A"], strict=True)
    ]
    table = read(rows)
    assert feedback_of(table) == [DOWN, NEITHER, UP] and table["comment"].fillna("").tolist() == [
        "too long",
        "odd",
        "",
    ]


def test_a_later_comment_leaves_the_thumb_and_a_later_thumb_the_comment(read):
    later = [
        {"id": 0, "comment": "too long"},
        {"id": 1, "comment": "fine"},
        {"id": 1, "stars": 5},
        {"id": 2, "stars": 4, "rejected": "worse"},
    ]
    table = read(rated(["down", None, None]), feedback=later)
    assert feedback_of(table) == [DOWN, UP, (["r"], "worse")]
    assert table["comment"].fillna("").tolist() == ["too long", "fine", ""]
