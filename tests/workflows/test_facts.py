"""Whole runs on corrections, in one process on a tiny model."""

import pandas as pd
import pytest

import sim
from cluster.training.snapshot import Snapshot
from sim.commands.main import main
from tests.support.command import ROOT
from tests.support.facts import corrections, write_scenario

STUMBLING = f"{ROOT}/tests/support/plugins/stumbling.py:Stumbling"
ROWS = ["frozen", "finetune", "grace", "memory", "er+memory", "guarded"]
UNSPELLABLE = "Åsa 漢"
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("facts")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("facts")


@pytest.fixture(scope="module")
def settings(folder, models):
    table = corrections(12, 4)
    table.loc[table.index[-1], "answer"] = UNSPELLABLE
    return write_scenario(folder, models / "bart", table)


@pytest.fixture(scope="module")
def comparison(folder, settings):
    return sim.compare(None, settings, strategies=ROWS, seeds=1, out=folder / "every")


@pytest.fixture(scope="module")
def runs(comparison):
    return {label: run for label, (run,) in comparison.runs.items()}


@pytest.mark.parametrize("label", ROWS)
def test_the_metrics_follow_from_the_answers_which_the_export_repeats(runs, label):
    tests, final = runs[label].held_out, runs[label].summary["final"]
    assert list(map(sim.Model(runs[label]).answer, tests["question"][::3])) == list(tests["prediction"][::3])
    latest = corrections(12, 4).groupby("question")["answer"].last()
    kept, unrelated = tests.query("set == 'kept'"), tests.query("set == 'unchanged'")
    right = (kept["prediction"] == kept["question"].map(latest)) | (kept["prediction"] == UNSPELLABLE)
    assert final["kept"] == pytest.approx(100 * right.mean())
    assert final["unchanged"] == pytest.approx(
        100 * (unrelated["prediction"] == unrelated["initial_prediction"]).mean()
    )
    assert not set(tests.query("set != 'kept'")["question"]) & set(runs[label].queries["question"])


def test_a_memory_keeps_every_latest_answer_even_one_that_the_model_cannot_spell(runs):
    for label in ("memory", "er+memory"):
        assert runs[label].metrics["kept"].dropna()[1:].eq(100).all()
        assert UNSPELLABLE in set(runs[label].held_out["prediction"])
    assert runs["memory"].summary["updates"]["steps"] == 0 < runs["er+memory"].summary["updates"]["steps"]
    assert runs["grace"].summary["final"]["unchanged"] == 100 > runs["finetune"].summary["final"]["unchanged"]
    assert runs["grace"].held_out.query("set == 'kept'").eval("prediction != initial_prediction").mean() > 0.5


def test_an_answer_that_was_right_until_the_fact_changed_is_stale(folder, settings, runs):
    late = sim.simulate(None, settings | {"strategy": "memory", "feedback.delay": 1}, out=folder / "late")
    table, tests = corrections(12, 4), late.held_out.query("set in ['kept', 'rephrased']")
    earlier = table[table.duplicated("question", keep="last")].groupby("question")["answer"].agg(set)
    facts = {
        text: own
        for own, others in zip(table["question"], table["rephrased"], strict=True)
        for text in (own, *others)
    }
    stale = [
        row.prediction in earlier[facts[row.question]]
        for row in tests.itertuples()
        if facts[row.question] in earlier
    ]
    assert late.summary["final"]["stale"] == pytest.approx(100 * sum(stale) / len(stale)) and any(stale)
    assert runs["memory"].queries["stale"].any()
    assert runs["memory"].summary["final"]["stale"] < late.summary["final"]["stale"]


@pytest.mark.slow
def test_a_fact_that_f_0_knows_is_no_correction(folder, settings, runs):
    first = runs["frozen"].held_out.query("set == 'kept' and initial_prediction != ''")
    table = first[["question"]].assign(answer=[*first["initial_prediction"][:3], *["?!"] * (len(first) - 3)])
    table.to_csv(folder / "known.csv", index=False)
    run = sim.simulate(
        None, settings | {"strategy": "frozen", "data.facts": str(folder / "known.csv")}, out=folder / "known"
    )
    assert run.held_out["correct"].sum() == 3 and run.summary["final"]["kept"] == 0
    assert run.summary["final"]["unchanged"] is None and (run.path / "report.html").exists()


def test_the_table_has_the_cost_of_an_update_and_of_a_query(comparison, runs):
    row, run = comparison.table.set_index("strategy").loc["finetune"], runs["finetune"]
    assert row["seconds_per_update"] == pytest.approx(run.updates["seconds"].mean(), abs=0.01)
    assert row["ms_per_query"] == pytest.approx(
        1000 * run.serving["seconds"].sum() / run.serving["queries"].sum()
    )
    assert run.serving["seconds"].sum() < run.summary["seconds"]["serve"]


@pytest.mark.parametrize(
    ("strategy", "model"),
    [
        ("guarded+memory", "t5"),
        *(
            pytest.param("guarded+lwf+merge", name, marks=pytest.mark.slow)
            for name in ("gpt2", "chat", "bart")
        ),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one_under_lag_and_the_gate(tmp_path, models, strategy, model):
    (obstacle := tmp_path / "obstacle").touch()
    settings = write_scenario(tmp_path, models / model) | {"strategy": f"{strategy}+{STUMBLING}"}
    settings |= {"params.stumbling.obstacle": str(obstacle), "checkpoint.every": 1, "update.lag": 1}
    settings |= {"stream.episodes": 7, "gate.budget": 30, "model.max_input_tokens": 64}
    with pytest.raises(sim.RunError, match="stumbled"):
        sim.simulate(None, settings, out=tmp_path / "broken")
    obstacle.unlink()
    resumed = sim.simulate(None, settings, out=tmp_path / "broken", resume=True)
    whole = sim.simulate(None, settings, out=tmp_path / "whole")
    assert whole.summary["updates"]["released"] > 2
    for table in ("metrics", "queries", "held_out"):
        pd.testing.assert_frame_equal(getattr(resumed, table), getattr(whole, table))


def test_a_correction_is_forgotten_in_the_saved_version_and_in_the_strategys_state(folder, settings):
    run = sim.simulate(None, settings | {"strategy": "er+memory"}, out=folder / "forgetful")
    kept = run.held_out.query("set == 'kept'").set_index("prediction")["question"]
    question, files = (
        kept[UNSPELLABLE],
        [run.path / "model/responder-0.safetensors", run.path / "strategy.safetensors"],
    )
    earlier = sim.Model(run)
    assert main(["forget", str(run.path), "--question", question.upper()]) == 0
    earlier.forget(kept.iloc[0] if kept.iloc[0] != question else kept.iloc[1])
    assert UNSPELLABLE not in (earlier.answer(question), sim.Model(run).answer(question))
    assert not any(b"u6f22" in file.read_bytes() for file in files)
    state = Snapshot.read(files[1])
    assert len(state.attributes(state.tree["parts"]["memory"])["lookup"].entries) >= 10
    assert state.attributes(state.tree["parts"]["er"])["memory"].rows
    with pytest.raises(sim.InputError, match="has no stored correction"):
        earlier.forget(question)


def test_each_correction_is_kept_where_the_tokenizer_gives_all_questions_the_same_ids(folder, settings):
    table = pd.DataFrame({"question": ["甲乙", "丙丁", "戊己", "庚辛"], "answer": ["一", "二", "三", "四"]})
    table.to_csv(folder / "unknown.csv", index=False)
    changes = {"strategy": "memory", "data.facts": str(folder / "unknown.csv"), "stream.episodes": 1}
    model = sim.Model(sim.simulate(None, settings | changes, out=folder / "unknown"))
    assert list(map(model.answer, table["question"])) == list(table["answer"])
    assert model.answer("壬癸") not in set(table["answer"])
