"""Feedback under a name that the reader does not know is asked about, and never learned as its opposite."""

import re
import shlex
from random import Random

import pytest

import sim
from tests.support.exports import feedback_of, turn

ASKED = turn("user", "Open on Sunday?")
RIGHT, DOWN = (["No."], None), (None, "Yes.")
EXAMPLES = {
    "chat": lambda reply: {"messages": [ASKED, turn("assistant", reply)]},
    "TRL": lambda reply: {"prompt": "Open on Sunday?", "completion": reply},
    "Alpaca": lambda reply: {"instruction": "Open on Sunday?", "input": "", "output": reply},
    "ShareGPT": lambda reply: {
        "conversations": [{"from": "human", "value": "?"}, {"from": "gpt", "value": reply}]
    },
}
THUMBS = [
    ("up", "down"),
    (True, False),
    (1, 0),
    (1, -1),
    ("good", "bad"),
    ("👍", "👎"),
    (None, "thumbs_down"),
]


def advised(error, field):
    """The column that an error names for a field."""
    return shlex.split(
        re.search(rf"data\.columns\.{field}=('.*?'|[^\s,]+)", str(error.value))[1].rstrip(".")
    )[0]


@pytest.mark.parametrize("seed", range(40))
def test_a_rating_of_any_name_in_any_place_is_asked_about_and_the_advice_works(read, seed):
    rng = Random(seed)
    example, thumbs = rng.choice(list(EXAMPLES.values())), rng.choice(THUMBS)
    path = [
        rng.choice(["", "x", "My "]) + "".join(rng.sample("bcdfghjkmpqvwz", 5))
        for _ in range(rng.randint(1, 4))
    ]
    is_on_the_turn, rows = rng.random() < 0.5, []
    for reply, value in zip(("No.", "Yes."), thumbs, strict=True):
        for key in reversed(path):
            value = {key: value}
        row = example(reply)
        turns = row.get("messages") or row.get("conversations")
        (turns[-1] if turns and is_on_the_turn else row).update(value)
        rows.append(row)
    name = rng.choice(["log.jsonl", "log.csv", "log.xlsx"])
    with pytest.raises(sim.InputError, match="could be a rating") as error:
        read(rows, name)
    found = feedback_of(read(rows, name, column_rating=advised(error, "rating")))
    assert found == [(None, None) if thumbs[0] is None else RIGHT, DOWN]
    assert feedback_of(read(rows, name, column_rating="none")) == [RIGHT, (["Yes."], None)]


@pytest.mark.parametrize(
    "columns",
    [
        [{"csat": 5}, {"csat": 2}],
        [{"urteil": "gut"}, {"urteil": "schlecht"}],
        [{}, {"outcome": "escalated"}],
        [{"tags": []}, {"tags": ["thumbs_down"]}],
        [{"category": "good"}, {"category": "bad"}],
        [{"ok": False}, {"ok": False}],
        [{}, {"reported_at": "2026-03-01"}],
        [{}, {"feedback_id": "f7"}],
        [{}, {"error_category": "made up"}],
        [{"weight": 1}, {"weight": 0}],
        [{"status": "rejected"}, {"status": "rejected"}],
        [{"userFeedback": None}, {"userFeedback": None}],
        [{"comment": ""}, {"comment": "We are shut then."}],
        [{"scores": [{"name": "quality", "value": 1}]}, {"scores": [{"name": "quality", "value": 0}]}],
    ],
    ids=str,
)
def test_so_is_anything_else_that_could_be_feedback(read, columns):
    with pytest.raises(sim.InputError, match="could be a rating or other feedback"):
        read([EXAMPLES["chat"](reply) | more for reply, more in zip(("No.", "Yes."), columns, strict=True)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_where_a_row_comes_from_is_no_feedback(read, example):
    rows = [
        example("No.") | {"id": n, "model": f"m{n}", "userId": n, "category": f"c{n}", "shop": "North"}
        | {"metadata": {"source": f"s{n}", "total_tokens": n, "latency_ms": n / 2}}
        for n in range(3)
    ]  # fmt: skip
    assert feedback_of(read(rows)) == [RIGHT] * 3


@pytest.mark.parametrize(
    ("answer", "rating"),
    [
        ("answer", "helpful"),
        ("answer", "ok"),
        ("label", "label_ok"),
        ("label", "correct"),
        ("intent", "Was correct?"),
    ],
)
def test_a_rating_beside_answers_may_be_about_them(read, answer, rating):
    rows = [
        {"question": "?", answer: text, rating: thumb} for text, thumb in (("No.", "yes"), ("Yes.", "no"))
    ]
    with pytest.raises(sim.InputError, match="or the logged reply") as error:
        read(rows, "log.csv")
    named = {"column_reply": advised(error, "reply"), "column_rating": advised(error, "rating")}
    assert feedback_of(read(rows, "log.csv", **named)) == [RIGHT, DOWN]


@pytest.mark.parametrize("name", ["corrected_label", "Final Label", "ground_truth", "should be", "override"])
def test_a_column_of_corrections_is_asked_about(read, name):
    rows = [{"text": "?", "label": "login", name: label, "corrected_by": "Ada"} for label in ("", "refund")]
    with pytest.raises(sim.InputError, match=r"line 3: .* looks like corrections") as error:
        read(rows, "log.csv")
    named = {"column_answer": advised(error, "answer"), "column_reply": advised(error, "reply")}
    assert feedback_of(read(rows, "log.csv", **named)) == [(None, None), (["refund"], "login")]
    with pytest.warns(match="looks like corrections"):
        assert feedback_of(read(rows, "log.csv", column_answer="label")) == [(["login"], None)] * 2


def test_a_prediction_with_its_correction_needs_no_keys(read):
    cells = [("up", ""), ("down", ""), ("down", "refund"), ("", "none")]
    rows = [{"text": "?", "Predicted Intent": "login", "thumb": a, "corrected_intent": b} for a, b in cells]
    wanted = [(["login"], None), (None, "login"), (["refund"], "login"), (["none"], "login")]
    assert feedback_of(read(rows, "log.csv")) == wanted


@pytest.mark.parametrize("more", [{"remarks": "Too short."}, {"feedback": {"rating": "up", "note": "Hm."}}])
def test_comments_are_said_to_be_unread(read, more):
    with pytest.warns(match="Not read: .* comments"):
        read([{"prompt": "?", "reply": "No.", "correction": ""} | more])


@pytest.mark.parametrize(
    ("name", "unset"), [("thumbs_down", None), ("Disliked", None), ("flagged", None), ("is_wrong", ["No."])]
)
def test_a_flag_for_bad_replies_is_not_read_backwards(read, name, unset):
    rows = [{"id": n, "prompt": "?", "reply": reply} for n, reply in enumerate(("No.", "Yes."))]
    flagged = [row | {name: flag} for row, flag in zip(rows, (False, True), strict=True)]
    assert feedback_of(read(flagged, column_rating=name)) == [(unset, None), DOWN]
    assert feedback_of(read(rows, feedback=[{"id": 1, name: 1}], column_rating=name))[1] == DOWN


@pytest.mark.parametrize("more", [{"sentiment": ["positive", "negative"]}, {"urgent": [True, False]}])
def test_a_sheet_of_labels_may_say_more_of_its_texts(read, more):
    ((name, values),) = more.items()
    assert len(read([{"text": "?", "label": "login", name: value} for value in values])) == 2


def test_feedback_within_a_logged_response_is_not_passed_over(read):
    response = {"choices": [{"message": turn("assistant", "Yes.")}], "corrected_answer": "No."}
    rows = [{"request": {"messages": [ASKED]}, "response": response}]
    with pytest.raises(sim.InputError, match="looks like corrections") as error:
        read(rows)
    assert feedback_of(read(rows, column_answer=advised(error, "answer"))) == [(["No."], "Yes.")]
