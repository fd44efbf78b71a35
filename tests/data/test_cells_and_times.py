"""Placeholders, spreadsheets, encodings and times, as people really save them."""

from datetime import UTC, datetime, timedelta
from random import Random

import openpyxl
import pytest

import sim
from sim.config.layers import OfLog
from sim.data.logs.reader import logged_queries
from sim.resolve.load import load_config
from tests.support.assets import read_corpus
from tests.support.exports import feedback_of, turn, write

NONE = (None, None)


@pytest.mark.parametrize(
    "text", ["N/A", "n/a", "-", "—", "None", "none", "<NA>", "#REF!", "#DIV/0!", "(blank)"]
)
def test_a_placeholder_corrects_nothing(read, text):
    rows = [
        {"id": n, "prompt": "?", "reply": "Yes.", "rating": r} for n, r in enumerate(("up", "down", text))
    ]
    wanted = [(["Yes."], None), (None, "Yes."), NONE]
    assert feedback_of(read([row | {"correction": text} for row in rows], "log.csv")) == wanted
    with pytest.warns(match="neither an 'answer'"):
        assert (
            feedback_of(read(rows, feedback=[{"id": 0, "answer": "N/A"}, {"id": 1, "correction": text}]))
            == wanted
        )


def test_na_zero_and_none_are_labels_and_a_quoted_dash_is_an_answer(read):
    with pytest.warns(match="Taken for no answer: 'N/A' in 1 row, '#REF!' in 1 row"):
        table = read(
            [{"text": "?", "label": label} for label in ("NA", "0", "none", "N/A", "#REF!")], "log.csv"
        )
    assert table["answers"].tolist() == [["NA"], ["0"], ["none"], None, None]
    assert feedback_of(read([{"question": "Sign?", "context": "Type - twice.", "answer": "-"}])) == [
        (["-"], None)
    ]


@pytest.mark.parametrize(("task", "role"), [("qa", "upstream"), ("facts", "facts")])
def test_nor_is_it_an_answer_in_labelled_data(tmp_path, task, role):
    path = write(tmp_path / "a.csv", [{"question": "Who?", "context": "Ada.", "answer": "#REF!"}])
    with pytest.raises(sim.InputError, match=r"line 2: .*'#REF!'.* is no answer"):
        read_corpus(load_config("demo", {"task": task, "model.name": "a/b", f"data.{role}": str(path)}))


def test_label_studios_choices_are_one_label_or_refused(read):
    rows = [
        {"text": "?", "label": '{"choices": ["bells"]}'},
        {"text": "?", "label": '{"choices": ["a", "b"]}'},
    ]
    assert feedback_of(read(rows[:1], "log.csv")) == [(["bells"], None)]
    with pytest.raises(sim.InputError, match=r"line 3: .*2 labels, 'a' and 'b'"):
        read(rows, "log.csv")


def test_an_answer_keeps_its_indentation(read):
    body = "    total = 0\n    return total"
    rows = [{"completion": f"\n{body}\n"}, {"completion": [turn("assistant", body)]}, {"correction": body}]
    for row in rows:
        assert feedback_of(read([{"prompt": "?"} | row], "log.csv")) == [([body], None)]
    assert feedback_of(read([{"prompt": "?", "completion": " Dear Ada,\nno."}])) == [
        (["Dear Ada,\nno."], None)
    ]


def test_a_correction_answers_the_last_question_unless_a_thumb_is_about_a_reply(read):
    row = {"id": 1, "messages": [turn("user", "Bells?"), turn("assistant", "Yes."), turn("user", "Price?")]}
    for table in (read([row | {"correction": "4"}]), read([row], feedback=[{"id": 1, "answer": "4"}])):
        assert (table["input"].tolist(), feedback_of(table)) == (["Price?"], [(["4"], None)])
    table = read([row | {"correction": "No.", "rating": "down"}])
    assert (table["input"].tolist(), feedback_of(table)) == (["Bells?"], [(["No."], "Yes.")])


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["a", "x"], ["b"], ["c"], ["d"], ["e", "#NAME?"]):
        book.active.append(row)
    book.active.merge_cells("B2:B4")
    hidden = book.create_sheet("old")
    hidden.append(["text", "label"])
    hidden.append(["a", "stale"])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "log.xlsx")
    with pytest.warns() as caught:
        assert sim.read_log(tmp_path / "log.xlsx")["answers"].tolist() == [["x"]] * 3 + [None] * 2
    assert "it is hidden" in str(caught[0].message)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_is_passed_on(tmp_path, encoding):
    (path := tmp_path / "log.csv").write_text("text,label\nKöln – “süd”,a\n", encoding=encoding)
    with pytest.raises(sim.InputError, match=r"data\.encoding=cp1252"):
        sim.read_log(path)
    assert sim.read_log(path, {"data.encoding": encoding})["input"].tolist() == ["Köln – “süd”"]
    with pytest.raises(sim.InputError, match="no such encoding"):
        sim.read_log(path, {"data.encoding": "ansi-ish"})


@pytest.mark.parametrize("task", ["classify", "generate", "qa"])
def test_each_file_may_have_its_own_columns_and_encoding(tmp_path, models, task):
    log = write(tmp_path / "log.csv", [{"asked": "?", "said": "b", "fix": "a"}] * 20)
    (tmp_path / "usual.csv").write_text("question,context,answer\nKöln?,Köln,a\n", encoding="cp1252")
    (tmp_path / "other.csv").write_text("q,context,said,fix\nKöln?,Köln,a,b\n", encoding="utf-8")
    other = {
        "file": str(tmp_path / "other.csv"),
        "columns": {"input": "q", "answer": "said"},
        "encoding": "utf-8",
    }
    settings = {
        "task": task,
        "model": {"name": str(models / "t5"), "max_input_tokens": 64, "max_answer_tokens": 8},
        "data.columns": {"input": "asked", "reply": "said", "answer": "fix"},
        "data.encoding": "cp1252",
        "data.upstream": [str(tmp_path / "usual.csv"), other],
    }
    sources = read_corpus(load_config(OfLog(log), settings))["upstream"]
    assert [(sample.question, sample.answers) for (sample,) in sources.values()] == [("Köln?", ("a",))] * 2


SPELLINGS = [
    lambda time: {"date": f"{time:%Y-%m-%d}", "time": f"{time:%H%M}"},
    lambda time: {"date": f"{time:%Y-%m-%d}", "time": int(f"{time:%H%M}")},
    lambda time: {"Start Date": f"{time:%d/%m/%Y}", "Start Time": f"{time:%I:%M %p}"},
    lambda time: {"date": f"{time:%Y-%m-%d} 00:00:00", "time": f"{time:%H:%M:%S}"},
    lambda time: {"date": f"{time:%Y-%m-%d}", "time": time.isoformat()},
    lambda time: {"timestamp": f"{time:%y/%m/%d %H:%M}"},
    lambda time: {"timestamp": f"{time:%d/%m/%y %H:%M}"},
    lambda time: {"timestamp": f"{time:%m.%d.%Y %H:%M}"},
    lambda time: {"Created At": f"{time:%Y%m%d%H%M}"},
    lambda time: {"@timestamp": int(time.timestamp() * 1000)},
]


@pytest.mark.parametrize("seed", range(len(SPELLINGS)))
def test_shuffled_rows_get_their_times_back(read, seed):
    rng, start = Random(seed), datetime(2026, 1, 20, 1, tzinfo=UTC)
    times = [start + timedelta(days=rng.randrange(70), minutes=rng.randrange(1380)) for _ in range(30)]
    table = read([{"text": "?", "label": "a"} | SPELLINGS[seed](time) for time in times], "log.csv")
    assert table["time"].tolist() == sorted(times)


def test_dotted_dates_in_order_only_with_the_month_first_are_asked_about(read):
    rows = [{"text": "?", "date": date} for date in ("02.11.2026", "03.02.2026", "04.07.2026")]
    with pytest.raises(sim.InputError, match=r"data\.day_first"):
        read(rows)
    assert read(rows, day_first=False)["time"].dt.month.tolist() == [2, 3, 4]
    assert read(rows[1:])["time"].dt.month.tolist() == [2, 7]


def test_a_number_beside_a_date_that_is_no_time_of_day_is_asked_about(read):
    rows = [{"text": "?", "date": f"2026-03-0{day}", "time": taken} for day, taken in ((1, 80), (2, 7))]
    with pytest.raises(sim.InputError, match=r"data\.columns\.time=date or"):
        read(rows)
    assert read(rows, column_time="date")["id"].tolist() == ["1", "2"]


@pytest.mark.parametrize(
    "column",
    [lambda day: {"Opened": f"March {day}, 2026"}, lambda day: {"extra": {"when": 1.78e9 + day}}],
)
def test_times_under_another_name_are_asked_about_if_they_would_reorder_the_rows(read, column):
    rows = [{"text": str(day), "phone": 2_000_000_000 - day} | column(day) for day in (1, 2, 3)]
    assert read(rows)["input"].tolist() == ["1", "2", "3"]
    with pytest.raises(sim.InputError, match="looks like times") as error:
        read(rows[::-1])
    name = str(error.value).split("'")[2]
    assert read(rows[::-1], column_time=name)["input"].tolist() == ["1", "2", "3"]
    assert read(rows[::-1], column_time="none")["input"].tolist() == ["3", "2", "1"]


def test_a_log_with_the_newest_row_first_is_not_replayed_backwards_within_a_day(read, tmp_path):
    rows = [{"text": str(n), "label": "a", "date": f"2026-03-0{1 + n // 3}"} for n in range(9)]
    wanted = [row["text"] for row in rows]
    assert read(rows[::-1])["input"].tolist() == wanted
    log = logged_queries(load_config("demo", {"stream.log": str(tmp_path / "log.jsonl")}))
    assert [sample.question for sample in log.samples] == wanted


def test_a_minus_beside_a_plus_is_a_label(read):
    assert read([{"text": "?", "label": label} for label in "-+"])["answers"].tolist() == [["-"], ["+"]]


def test_times_on_the_users_turns_are_asked_about(read):
    rows = [
        {"messages": [turn("user", str(day), sent=f"2026-03-0{day}"), turn("assistant", "No.")], "rating": 1}
        for day in (2, 1)
    ]
    with pytest.raises(sim.InputError, match=r"data\.columns\.time=messages\.sent"):
        read(rows)
    assert read(rows, column_time="messages.sent")["input"].tolist() == ["1", "2"]


@pytest.mark.parametrize("spelling", SPELLINGS[::3])
def test_later_feedback_has_its_times_as_a_log_does(read, spelling):
    times = [datetime(2026, 3, day, 9, 30, tzinfo=UTC) for day in (20, 14)]
    later = [
        {"id": 1, "rating": thumb} | spelling(time) for thumb, time in zip(("down", "up"), times, strict=True)
    ]
    table = read([{"id": 1, "prompt": "?", "reply": "Yes."}], feedback=later)
    assert (feedback_of(table), table["feedback_time"][0]) == ([(None, "Yes.")], times[0])
