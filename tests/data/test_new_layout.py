"""A layout is added in one file: a user's own, or one in the folder of the built-in layouts."""

import re
import sys
from pathlib import Path

import pytest

import sim
from sim.config.layers import OfLog
from sim.data.logs import layouts
from sim.data.logs.reader import logged_queries
from sim.resolve.load import load_config
from tests.support.assets import unopened_task
from tests.support.exports import feedback_of, turn, write

MANUAL = (Path(__file__).parents[2] / "docs/logs.md").read_text()
HELPDESK = re.search(r"import sim\s+class Helpdesk.*?(?=```)", MANUAL, re.DOTALL)[0]
TICKETS = [
    {"Ticket": f"t{stars}", "Body": f"Question {stars}", "Bot_Said": f"Reply {stars}", "Stars": stars}
    for stars in (5, 1, 3)
]
THUMBS = [(["Reply 5"], None), (None, "Reply 1"), (None, None)]
CALLS = """
import sim

class Calls(sim.Layout):
    title = "Calls"
    marks = ("dialog",)
    fields = {"id": ["call"], "input": ["dialog"]}
    chats = ("dialog",)
    trains_on_history = True

    def later_feedback(self, row):
        return {"id": row["audited"], "correction": row["better"]} if "audited" in row else None
"""


@pytest.fixture
def layout(tmp_path):
    def layout(code, name):
        (tmp_path / "mine.py").write_text(code)
        return f"{tmp_path}/mine.py:{name}"

    return layout


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv", "log.xlsx", "log.parquet"])
def test_the_manuals_layout_reads_every_format(read, layout, name):
    with pytest.raises(sim.InputError, match=r"data\.columns\.input=NAME"):
        read(TICKETS, name)
    table = read(TICKETS, name, layout=layout(HELPDESK, "Helpdesk"))
    assert (table["id"].tolist(), feedback_of(table)) == (["t5", "t1", "t3"], THUMBS)


def test_a_file_in_the_folder_of_layouts_needs_no_other_edit(read, tmp_path, monkeypatch, request):
    (tmp_path / "helpdesk.py").write_text(HELPDESK)
    monkeypatch.setattr(layouts, "__path__", [*layouts.__path__, str(tmp_path)])
    layouts.built_in_layouts.cache_clear()
    request.addfinalizer(layouts.built_in_layouts.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop(f"{layouts.__name__}.helpdesk"))
    assert feedback_of(read(TICKETS, "log.csv")) == THUMBS


def test_a_layout_of_chats_gets_feedback_on_turns_and_from_later(read, layout):
    turns = [
        turn("user", "a"),
        turn("assistant", "b", rating="up"),
        turn("user", "c"),
        turn("assistant", "d"),
    ]
    later = {"feedback": [{"audited": "7", "better": "e"}], "later": "later.jsonl"}
    table = read([{"call": "7", "dialog": turns}], layout=layout(CALLS, "Calls"), **later)
    assert (table["id"].tolist(), feedback_of(table)) == (["7/1", "7"], [(["b"], None), (["e"], "d")])


def test_a_config_reads_its_log_anew_once_the_layout_is_edited(tmp_path, layout):
    log = OfLog(write(tmp_path / "log.csv", TICKETS * 4))
    for stars in "53":
        settings = {
            "model.name": "demo",
            "data.layout": layout(HELPDESK.replace('"5"', f'"{stars}"'), "Helpdesk"),
        }
        samples = logged_queries(load_config(log, settings)).samples
        assert {sample.answers for sample in samples if sample.judged} == {(f"Reply {stars}",)}


def test_it_reads_labelled_data_too(tmp_path, layout):
    task = unopened_task(
        "intents", upstream=[write(tmp_path / "old.csv", TICKETS[:1])], layout=layout(HELPDESK, "Helpdesk")
    )
    assert [sample.answers for sample in task.read_corpus()["upstream"]["old"]] == [("Reply 5",)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Helpdesk", "class Other", "Cannot load the layout .*Helpdesk"),
        ('"rating":', '"stars":', "'stars' is no field"),
        ('["body"]', '["Body"]', "write 'body'"),
        ('["body"]', '"body"', "must be a list of columns"),
        (".get(str(value))", "[str(value)]", r"your code raised KeyError: '3'\n.*mine\.py"),
        ("str(value)", "int('many')", r"log\.jsonl, line 1: invalid literal"),
    ],
)
def test_a_mistake_in_it_is_named(read, layout, old, new, message):
    with pytest.raises(sim.InputError, match=message):
        read(TICKETS, layout=layout(HELPDESK.replace(old, new), "Helpdesk"))


def test_a_bare_name_is_told_the_form_of_a_reference(read):
    with pytest.raises(sim.InputError, match=r"my_file\.py:MyLayout"):
        read(TICKETS, layout="langfuse")
