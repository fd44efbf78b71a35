"""`sim.read_log`: every layout, in every format, with every kind of feedback."""

import gzip
import io
import json
from datetime import UTC, datetime
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.data import json_rows
from sim.data.logs import frame
from sim.data.rows import Columns
from tests.support.exports import feedback_of, turn, write

ASKED, GOOD, BAD = [turn("user", "Open on Sunday?")], turn("assistant", "No."), turn("assistant", "Yes.")
RIGHT, PREFERRED, DOWN, NONE = (["No."], None), (["No."], "Yes."), (None, "Yes."), (None, None)
CALL = {"id": "a", "type": "function", "function": {"name": "stock", "arguments": '{"item": 7}'}}
LAYOUTS = {
    "chat": ({"messages": [*ASKED, GOOD]}, RIGHT),
    "chat in parts": (
        {"messages": [turn("user", [{"type": "text", "text": "Open on Sunday?"}]), GOOD]},
        RIGHT,
    ),
    "chat that ends in thanks": ({"messages": [*ASKED, GOOD, turn("user", "Thanks")]}, RIGHT),
    "chat, thumb up": ({"messages": [*ASKED, GOOD], "rating": "👍"}, RIGHT),
    "chat, thumb down": ({"messages": [*ASKED, BAD], "thumbs": "thumbs_down"}, DOWN),
    "chat, no rating": ({"messages": [*ASKED, BAD], "rating": None}, NONE),
    "chat, corrected": ({"messages": [*ASKED, BAD], "rating": -1, "correction": "No."}, PREFERRED),
    "chat, nested feedback": ({"messages": [*ASKED, BAD], "feedback": {"rating": "down"}}, DOWN),
    "request": ({"request": {"messages": ASKED}, "response": {"choices": [{"message": BAD}]}}, NONE),
    "request, thumb up": (
        {"request": {"messages": ASKED}, "response": {"choices": [{"message": GOOD}]}, "rating": 1},
        RIGHT,
    ),
    "request that failed": ({"request": {"messages": ASKED}, "response": {"error": "timeout"}}, NONE),
    "preference": (
        {"input": {"messages": ASKED}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
        PREFERRED,
    ),
    "completion": ({"prompt": "Open on Sunday?", "completion": " No."}, RIGHT),
    "completion as messages": ({"prompt": ASKED, "completion": [GOOD]}, RIGHT),
    "labelled completion": ({"prompt": ASKED, "completion": [BAD], "label": False}, DOWN),
    "chosen": ({"prompt": "Open on Sunday?", "chosen": "No.", "rejected": "Yes."}, PREFERRED),
    "chosen as messages": ({"prompt": ASKED, "chosen": [*ASKED, GOOD], "rejected": [BAD]}, PREFERRED),
    "label": ({"text": "Open on Sunday?", "label": "No."}, RIGHT),
    "answer beside a category": ({"Query": "Open on Sunday?", "Answer": "No.", "category": "hours"}, RIGHT),
    "chat with a topic": (
        {"messages": [*ASKED, GOOD], "category": "hours", "metadata": {"label": "b"}},
        RIGHT,
    ),
    "chat, corrected after a protest": (
        {"messages": [*ASKED, BAD, turn("user", "Wrong!")], "correction": "No."},
        PREFERRED,
    ),
    "completion with a topic": (
        {"prompt": "Open on Sunday?", "completion": "No.", "category": "hours"},
        RIGHT,
    ),
    "prompt as NumPy prints it": ({"prompt": f"[{ASKED[0]}\n {GOOD}]", "correction": "No."}, RIGHT),
    "reply alone": ({"input": "Open on Sunday?", "reply": "Yes."}, NONE),
    "reply, corrected": ({"question": "Open on Sunday?", "response": "Yes.", "correction": "No."}, PREFERRED),
    "untouched correction": (
        {"prompt": "Open on Sunday?", "reply": "Yes.", "correction": "Yes.", "rating": "bad"},
        DOWN,
    ),
}


@pytest.mark.parametrize("suffix", ["ndjson", "json", "csv", "tsv", "parquet", "xlsx"])
def test_each_layout_gives_the_same_query_in_each_format(read, suffix):
    for name, (row, wanted) in LAYOUTS.items():
        if (name, suffix) != ("chat in parts", "parquet"):  # A column there has one type.
            table = read([row, row], f"log.{suffix}")
            assert list(table) == ["id", "time", "input", "answers", "rejected"], name
            assert (table["input"].tolist(), feedback_of(table)) == (["Open on Sunday?"] * 2, [wanted] * 2), (
                name
            )


def test_earlier_turns_and_tools_are_the_context(read):
    turns = [
        turn("system", "Be brief."),
        *ASKED,
        turn("assistant", None, tool_calls=[CALL]),
        turn("tool", "0"),
        GOOD,
    ]
    (row,) = read([{"messages": turns}]).itertuples()
    assert (row.input, row.answers) == ("Open on Sunday?", ["No."])
    assert row.context == 'system: Be brief.\nassistant: stock({"item": 7})\ntool: 0'


@pytest.mark.parametrize("rated", [{"rating": "up"}, {"correction": "No."}, {"rating": None}])
def test_one_rated_chat_anywhere_leaves_the_others_unjudged(read, rated):
    rows = [{"messages": [*ASKED, BAD]}] * 3 + [{"messages": [*ASKED, GOOD]} | rated]
    assert feedback_of(read(rows))[:3] == [NONE] * 3


def test_zero_is_a_thumb_down_unless_minus_one_is(read):
    rows = [{"prompt": "?", "reply": "Yes.", "rating": rating} for rating in (0, 1, -1)]
    assert [feedback_of(read(rows[:count]))[0] for count in (2, 3)] == [DOWN, NONE]


@pytest.mark.parametrize(
    ("row", "message", "settings", "wanted"),
    [
        (
            {"prompt": "?", "text": "!", "answer": "No."},
            "both 'prompt' and 'text'",
            {"column_input": "Text"},
            RIGHT,
        ),
        (
            {"prompt": "?", "answer": "Yes.", "correction": "No."},
            "could hold the answer",
            {"column_reply": "answer"},
            PREFERRED,
        ),
        (
            {"prompt": "?", "answer": "Yes.", "rating": "down"},
            "or the logged reply",
            {"column_reply": "answer"},
            DOWN,
        ),
        ({"prompt": "?", "reply": "Yes.", "label": "0"}, "or a thumb", {"column_rating": "label"}, DOWN),
        ({"prompt": "?", "reply": "Yes.", "rating": "meh"}, "no thumb", {"column_rating": "none"}, NONE),
        (
            {"prompt": "?", "said": "Yes.", "rating": "down"},
            "no logged reply",
            {"column_reply": "said"},
            DOWN,
        ),
        (
            {"body": {"Text": "?"}, "answer": "No."},
            "no column for the input",
            {"column_input": "body.text"},
            RIGHT,
        ),
        (
            {"prompt": "?", "reply": "Yes.", "category": "hours"},
            "only the topic",
            {"column_answer": "none"},
            NONE,
        ),
        (
            {"messages": [*ASKED, BAD], "user_rating": "down"},
            "could be a rating",
            {"column_rating": "user_rating"},
            DOWN,
        ),
        (
            {"messages": [*ASKED, BAD], "feedback": {"type": "thumbs_down"}},
            "could be a rating",
            {"column_rating": "feedback.type"},
            DOWN,
        ),
        (
            {"prompt": "?", "answer": "No.", "time": "3/4/2026"},
            "day or its month",
            {"day_first": True},
            RIGHT,
        ),
    ],
)
def test_two_readings_are_refused_until_one_is_named(read, row, message, settings, wanted):
    with pytest.raises(sim.InputError, match=rf"log.jsonl, line 1: .*{message}.*data\."):
        read([row])
    assert feedback_of(read([row], **settings)) == [wanted]


def test_small_fractions_under_time_are_moments_only_if_they_rise(read):
    rows = [{"prompt": f"{time}?", "answer": "No.", "time": time} for time in (0.31, 1.25, 0.48)]
    assert feedback_of(read(rows[:2])) == [RIGHT] * 2
    with pytest.raises(sim.InputError, match=r"log.jsonl, line 1: .*a moment or a duration.*data\."):
        read(rows)
    assert feedback_of(read(rows, column_time="none")) == [RIGHT] * 3


def test_a_named_column_must_be_there(read):
    with pytest.raises(sim.InputError, match=r"data.columns.answer=fix, and .* has no such column"):
        read([{"prompt": "?", "answer": "No."}], column_answer="fix")


@pytest.mark.parametrize(
    "time",
    [
        *("2026-03-14T09:30:00Z", "2026-03-14 10:30+01:00", "2026/03/14 09:30", "3/14/2026 9:30 AM"),
        *("14/03/26 09:30", "14.03.2026 09:30", "Sat, 14 Mar 2026 09:30:00 GMT", "14-Mar-26 09:30"),
        *("Sat Mar 14 2026 11:30:00 GMT+0200 (Eastern European Time)", "20260314093000", "46095.3958333333"),
        *(1773480600, 1773480600000, 1773480600.0, "1.7734806E+15"),
    ],
)
def test_a_time_is_read_however_it_is_spelt(read, time):
    assert read([{"prompt": "?", "created_at": time}])["time"][0] == datetime(2026, 3, 14, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "times", [["09:30"], ["soon"], ["2026-03-14 09:30 XYZ"], ["14/3/2026", "3/14/2026"], ["1e99"]]
)
def test_what_is_no_moment_is_refused(read, times):
    with pytest.raises(sim.InputError, match=f"line {len(times)}: .* is no time"):
        read([{"prompt": "?", "time": time} for time in times])


def test_a_counter_is_not_taken_for_a_spreadsheets_days(read):
    assert read([{"prompt": text, "time": time} for text, time in (("b", 90_000), ("a", 46_095))])[
        "id"
    ].tolist() == ["2", "1"]


def test_a_later_date_says_which_number_is_the_day(read):
    table = read([{"prompt": "?", "time": time} for time in ("02/03/2026", "01/04/2026", "13/04/2026")])
    assert table["time"].dt.month.tolist() == [3, 4, 4]


@pytest.mark.parametrize("seed", range(3))
def test_rows_go_in_time_order_and_keep_their_own_among_equals(read, monkeypatch, seed):
    monkeypatch.setattr(frame, "BLOCK", 7)
    rng = Random(seed)
    rows = [{"prompt": f"q{n}", "answer": f"a{n}", "time": rng.randrange(1, 12)} for n in range(1, 41)]
    table, wanted = read(rows), sorted(rows, key=lambda row: row["time"])
    assert table["input"].tolist() == [row["prompt"] for row in wanted] == [f"q{n}" for n in table["id"]]
    assert table["answers"].tolist() == [[row["answer"]] for row in wanted]


def test_a_folder_and_a_glob_are_read_in_natural_order(tmp_path):
    write(tmp_path / "day 10.csv", [{"prompt": "c", "answer": "x"}])
    write(tmp_path / "day 9.xlsx", [{"question": "b", "answer": 7}])
    (tmp_path / "day 1.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a", "label": 1.50}'))
    (tmp_path / "~$day 9.xlsx").write_text("lock")
    assert sim.read_log(tmp_path / "day*")["answers"].tolist() == [["1.50"], ["7"], ["x"]]
    (tmp_path / "notes.txt").write_text("Exported by hand.")
    with pytest.warns(match="no data file: .*notes.txt"):
        assert sim.read_log(tmp_path)["input"].tolist() == ["a", "b", "c"]


def test_a_cell_that_reads_like_a_header_is_a_query(read):
    rows = [{"id": 1, "text": "input", "label": "noun"}, {"id": 2, "text": "question", "label": "answer"}]
    for name in ("log.csv", "log.xlsx"):
        assert read(rows, name)["input"].tolist() == ["input", "question"]


def test_a_row_that_lacks_a_key_does_not_fall_back_on_another_column(read):
    rows = [{"prompt": "?", "reply": "Yes.", "label": "hours", "vote": 1}] * 2
    assert feedback_of(read([rows[0], rows[1] | {"correction": "No.", "rating": "down"}])) == [
        NONE,
        PREFERRED,
    ]
    assert feedback_of(read([{"question": "?", "context": "No.", "category": "hours"}])) == [NONE]


def test_a_reply_in_json_stays_text(read):
    reply = '{"role": "engineer", "content": ["a", "b"]}'
    assert feedback_of(read([{"prompt": "?", "completion": reply}])) == [([reply], None)]


def test_feedback_under_another_of_the_logs_ids_is_joined_by_that(read):
    rows = [
        {"id": 1, "request_id": 2, "prompt": "a", "reply": "Yes."},
        {"id": 2, "request_id": 1, "prompt": "b", "reply": "Yes."},
    ]
    later = [{"request_id": 1, "rating": -1}, {"request_id": 2, "rating": 0}]
    with pytest.raises(sim.InputError, match=r"Set data\.columns\.id=request_id"):
        read(rows, feedback=later)
    with pytest.warns(match="neither an 'answer'"):
        assert feedback_of(read(rows, feedback=later, column_id="request_id")) == [NONE, DOWN]


def test_no_row_is_left_out_in_silence(read):
    picture = turn("user", [{"type": "image_url", "image_url": {"url": "x.png"}}])
    rows = [[*ASKED, GOOD], [picture, GOOD], [*ASKED, turn("assistant", None, tool_calls=[CALL])], [GOOD]]
    with pytest.warns() as caught:
        assert len(read([{"messages": turns} for turns in rows])) == 1
    assert [str(each.message).rpartition(", ")[2] for each in caught] == ["line 2.", "line 3.", "line 4."]


def test_later_feedback_is_joined_by_id_and_the_newest_wins(read):
    rows = [{"id": key, "messages": [*ASKED, BAD]} for key in ("007", "7", "c", "d", "e")]
    later = [("007", "", "No.", 9), ("007", "", "Maybe.", 5), ("7.0", "false", "", 6), ("c", "true", "", 7)]
    later += [("d", "", "No.", 1), ("d", "false", "", 2), ("gone", "true", "", 8)]
    with pytest.warns(match="no query of the log has its id: .*later.csv, line 8"):
        table = read(
            rows, feedback=[dict(zip(("id", "correct", "answer", "time"), row, strict=True)) for row in later]
        )
    assert feedback_of(table) == [PREFERRED, DOWN, (["Yes."], None), PREFERRED, NONE]
    assert table["feedback_time"].dt.second.tolist()[:4] == [9, 6, 7, 1]


@pytest.mark.parametrize(
    ("ids", "message"), [([1, 1], "line 2.*another query has its id"), ([], "has no id")]
)
def test_feedback_needs_one_query_for_its_id(read, ids, message):
    rows = [{"prompt": text} | ({"id": ids[0]} if ids else {}) for text in "ab"]
    with pytest.raises(sim.InputError, match=message):
        read(rows, feedback=[{"id": 1, "answer": "No."}])


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=6),
    st.sampled_from([None, 1]),
    st.booleans(),
    st.integers(1, 40),
)
def test_json_is_read_alike_wherever_a_block_ends(texts, indent, as_list, block):
    rows = [{"text": text, "more": [None, True, {"n": "1"}]} for text in texts]
    parts = [rows] if as_list else rows
    content = "\n".join(json.dumps(part, indent=indent, ensure_ascii=False) for part in parts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "BLOCK", block)
        assert [row for _, row in json_rows.json_rows(Columns(), io.StringIO(content))] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.jsonl",
            b'{"text": "a"}\n' * 40_000 + b'{"text": }\n{"text": "b"}',
            "starts on line 40001 is malformed",
        ),
        ("a.jsonl", b'{"text": "a"}\n' * 9_000 + b'{"text": "\xe9"}', "line 9001: the text is not UTF-8"),
        ("a.json", b'[{"text": "a"},\n{"text": "b"}', "malformed on line 2"),
        (
            "a.jsonl",
            b'{"messages": [{"role": "robot", "content": "?"}]}',
            "line 1: a message has the role 'robot'",
        ),
        ("a.xlsx", b"text,label", "not an Excel workbook"),
        ("a.csv", b"utterance,intent\nhi,greet", "data.columns.input=NAME"),
    ],
    ids=range(6),
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sim.InputError, match=message):
        sim.read_log(tmp_path / name)
