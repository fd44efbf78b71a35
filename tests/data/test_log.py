import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.core.errors import InputError
from sim.data.logs.reader import logged_queries
from sim.data.rows import MOST_CHARACTERS
from sim.resolve.load import load_config
from sim.results.writer import write_config
from sim.streams.builtin import Log
from sim.tasks.qa.fitting import fit_beginnings
from sim.tasks.qa.task import QA
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep
from tests.support.assets import assets_of
from tests.support.tiny import LIMITS

ROWS = [
    {"id": "007", "question": "who?", "context": "ada;\nben", "answer": "007", "kind": "ood"},
    {"id": "1e5", "question": "what?", "context": "", "answer": "NA", "kind": ""},
    {"id": "None", "question": "why?", "context": "eli " * 500, "answer": "None", "kind": " Upstream"},
    {"id": "d", "question": "where " * 500, "context": "oslo", "answer": "", "kind": ""},
    {"id": "e", "question": "what?", "context": "tea " * 99, "answer": "tea " * 50, "kind": ""},
]
WRITERS = {
    "log.csv": lambda table, path: table.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "log.tsv": lambda table, path: table.rename(columns=str.title).to_csv(path, index=False, sep="\t"),
    "log.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "log.parquet": lambda table, path: table.to_parquet(path),
}


def read_log(path):
    return logged_queries(load_config("demo", {"stream.log": str(path)})).samples


@pytest.fixture
def set_up(models, tmp_path):
    def set_up(rows, name="log.jsonl", **settings):
        if name in WRITERS:
            WRITERS[name](pd.DataFrame(rows), tmp_path / name)
        else:
            (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        model = {"name": str(models / "t5"), **LIMITS}
        given = {
            "model": model,
            "data.corpus": "generated",
            "stream.log": str(tmp_path / name),
            "stream.size": 2,
        }
        config = load_config("demo", given | settings)
        return config, assets_of(config)

    return set_up


@pytest.mark.parametrize("name", WRITERS)
def test_every_row_is_served_in_order_under_its_id_and_fits(set_up, name):
    config, assets = set_up(ROWS, name, **{"data.corpus": "none"})
    episodes = Log(Log.Options(), config, assets.pools.stream, assets.task.judge).episodes
    assert config.stream.episodes == 3
    assert [[item.id for item in items] for items in episodes] == [["007", "1e5"], ["None", "d"], ["e"]]
    log = assets.pools.stream.log
    assert [item.kind for item in log] == ["ood", "answerable", "upstream", "unjudged", "answerable"]
    assert [item.answers for item in log[:4]] == [("007",), ("NA",), ("None",), ()]
    assert log[3].context == "oslo"
    for item in log:
        example = assets.task.example(item.query, item.answers)
        assert len(example.inputs) <= LIMITS["max_input_tokens"]
    assert not any(assets.pools.held_out.values())
    assert [item.flaw for item in log] == [*["unspellable"] * 3, None, "too_long"]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        *[
            ({key: value}, "unjudged")
            for key in ("answer", "answers")
            for value in ("", " ", None, [""], [None])
        ],
        ({}, "unjudged"),
        *[({"answer": null}, "unjudged") for null in ("NULL", "\\N", "nan", "#N/A")],
        ({"answer": None, "is_impossible": False}, "unjudged"),
        ({"answers": [], "is_impossible": False}, "unjudged"),
        ({"answer": "Unanswerable."}, "unanswerable"),
        ({"answer": "", "kind": "unanswerable"}, "unanswerable"),
        ({"is_impossible": True}, "unanswerable"),
        ({"is_impossible": "TRUE"}, "unanswerable"),
        ({"answers": []}, "unanswerable"),
        ({"answers": "[]"}, "unanswerable"),
        ({"answers": {"text": [], "answer_start": []}}, "unanswerable"),
        *[({"answer": "", "kind": kind}, kind) for kind in ("answerable", "upstream", "ood")],
    ],
)
def test_unanswerable_must_be_said(set_up, cells, kind):
    rows = [{"question": "who?", "context": "ada"} | own for own in ({"answer": "ada"}, cells)]
    item = set_up(rows, "raw.jsonl", **{"data.corpus": "none"})[1].pools.stream.log[1]
    assert (item.kind, item.judged, item.answers) == (kind, kind == "unanswerable", ())


@pytest.mark.parametrize("name", WRITERS)
def test_a_log_of_bare_questions_may_be_mostly_unjudged(set_up, name):
    rows = [{"question": "when?", "context": "", "answer": answer} for answer in (None, 1999, None)]
    log = set_up(rows, name, **{"data.corpus": "none"})[1].pools.stream.log
    assert [item.judged for item in log] == [False, True, False]


def test_a_long_context_is_served_alike_whatever_its_answer(set_up):
    context = "ada lives in oslo. " + "ben keeps cats. " * 40 + "eli plays golf."
    rows = [
        {"question": "what?", "context": context, "answer": text}
        for text in ("oslo", "golf", "unanswerable", "")
    ]
    (served,) = {item.context for item in set_up(rows, **{"data.corpus": "none"})[1].pools.stream.log}
    assert context.startswith(served) and "golf" not in served


NESTED = {
    "squad": lambda context, qas: [{"data": [{"paragraphs": [{"context": context, "qas": qas}]}]}],
    "mrqa": lambda context, qas: [{"context": context, "qas": qas}],
    "hotpot": lambda context, qas: [
        {"context": [["", [context]]], "supporting_facts": [["", 0]]} | row for row in qas
    ],
}


@pytest.mark.parametrize("layout", NESTED)
def test_a_log_in_a_published_layout_is_a_log_all_the_same(set_up, layout):
    context = "ada lives in oslo. " + "ben keeps cats. " * 40 + "eli plays golf."
    cases = [
        ({"answers": [{"text": "golf", "answer_start": context.index("golf")}]}, "answerable"),
        ({"answer": "oslo", "kind": "ood"}, "ood"),
        ({"answers": []}, "unjudged"),
        ({"answers": [{"text": ""}]}, "unjudged"),
        ({"answer": "NULL"}, "unjudged"),
        ({"answers": [], "is_impossible": False}, "unjudged"),
        ({"answers": [], "is_impossible": True}, "unanswerable"),
    ]
    qas = [{"id": f"{number:024}", "question": "what?"} | cells for number, (cells, _) in enumerate(cases)]
    log = set_up(NESTED[layout](context, qas), "raw.json", **{"data.corpus": "none"})[1].pools.stream.log
    assert [item.kind for item in log] == [kind for _, kind in cases]
    ((served, scorer),) = {(item.context, item.scorer or QA.scorer.name) for item in log}
    assert ("oslo" in served, "golf" in served, scorer) == (True, False, "strict")


def test_a_nested_log_may_lack_a_context(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps(NESTED["squad"]("", [{"question": "q", "answer": "a"}])[0]))
    assert [record.context for record in read_log(tmp_path / "log.json")] == [""]


def test_settings_are_chosen_on_the_earlier_half_and_tested_on_the_later(set_up, tmp_path):
    config, whole = set_up(ROWS, **{"data.corpus": "none"})
    write_config(
        tmp_path, config.model_copy(update={"stream": config.stream.model_copy(update={"part": "later"})})
    )
    plan = plan_sweep(tmp_path / "config.yaml", [], read_space({"update.lr": [0.1, 0.2]}), None)
    halves = [plan.config_at(plan.corner, pool) for pool in ("validation", "test")]
    earlier, later = (assets_of(half).pools.stream.log for half in halves)
    assert (earlier + later, len(earlier)) == (whole.pools.stream.log, 2)
    assert [half.stream.episodes for half in halves] == [1, 2]


def test_a_context_of_the_log_leaves_the_test_sets_and_the_gates_pool(set_up):
    def contexts(rows):
        pools = set_up(rows, **{"data.pool_size": 60})[1].pools
        return [[item.context for item in items] for items in (*pools.held_out.values(), pools.calibration)]

    before = contexts(ROWS)
    shared = [pool[0] for pool in before]
    after = contexts(
        [{"question": "other?", "context": f" {text.upper()}", "answer": "x"} for text in shared]
    )
    for old, new in zip(before, after, strict=True):
        assert set(new).isdisjoint(shared)
        assert old[1] in new


def spare_tokens(question, context):
    return 12 - len(question.split()) - len(context.split())


@given(st.text("ab ", max_size=400), st.text("ab ", max_size=400))
def test_any_query_can_be_made_to_fit(question, context):
    kept = fit_beginnings(question, context, spare_tokens)
    assert spare_tokens(*kept) >= 0
    assert question.startswith(kept[0]) and context.startswith(kept[1])
    if len(question + context) <= 200 and spare_tokens(question, context) > 0:
        assert kept == (question, context)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "billing"}, r"log.jsonl, line 1 \(id 007\).*'billing' is none of upstream"),
        ({"kind": "unanswerable"}, "id 007 is of the kind unanswerable, but has an answer"),
        (dict.fromkeys(("id", "context", "answer", "kind"), ""), "line 1: it has only a question"),
        ({"question": " "}, "Skipped, because its input is empty: .*line 1"),
    ],
)
def test_an_ambiguous_row_is_named(set_up, change, message):
    with pytest.raises(InputError, match=message):
        set_up([ROWS[0] | change] + [ROWS[1]] * (len(change) > 1), **{"data.corpus": "none"})


@pytest.mark.parametrize("name", WRITERS)
def test_a_record_past_the_limit_is_refused(tmp_path, name):
    WRITERS[name](pd.DataFrame([ROWS[0] | {"context": "x" * (MOST_CHARACTERS + 1)}]), tmp_path / name)
    with pytest.raises(InputError, match=r"(line|row) [12].*limit of 10,000,000 characters"):
        read_log(tmp_path / name)


@pytest.mark.parametrize("setting", ["seed=" + "[" * 33 + "]" * 33, "a." * 33 + "b=1"])
def test_a_setting_that_is_nested_past_the_limit_is_refused(setting):
    with pytest.raises(InputError, match="32 levels"):
        load_config("demo", [setting])


def test_an_edited_log_is_read_again(tmp_path):
    path = tmp_path / "log.jsonl"
    for count in (2, 3):
        path.write_text("".join(json.dumps(row) + "\n" for row in ROWS[:count]))
        assert load_config("demo", {"stream.log": str(path), "stream.size": 1}).stream.episodes == count
