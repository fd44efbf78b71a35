"""`evolvesim run`, on its own private Ray."""

import json
import re
import shutil
import sys

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import sim
from sim.metrics.builtin import METRICS
from tests.support.command import call, evolvesim, succeeded


def test_the_demo_learns(demo):
    summary = demo[0].summary
    assert summary["mean"]["efr"] >= 70
    assert summary["final"]["ekg"] >= summary["initial"]["ekg"] + 20
    assert summary["final"]["far"] <= 20


def test_the_demo_shows_fine_tuning_forget_and_replay_not(demo):
    run, result, _ = demo
    beside = sim.load(run.path / "beside")
    assert beside.queries["id"].tolist() == run.queries["id"].tolist()
    assert beside.summary["final"]["ukr"] < 70 and run.summary["final"]["ukr"] > 90
    for label, each in {"finetune": beside, "er": run}.items():
        assert re.search(rf"^ {label} +{each.summary['final']['ukr']:.1f} ", result.stdout, re.MULTILINE)


def test_the_screen_has_progress_and_names_and_no_chatter(demo):
    run, result, _ = demo
    assert re.findall(r"^ *(\d+)/12\b", result.stdout, re.MULTILINE) == 2 * list(map(str, range(13)))
    assert "Training the demo's model" in result.stdout and "Old skills kept (ukr)" in result.stdout
    assert "–" not in result.stdout and "\x1b" not in result.stdout
    assert f"Results: {run.path}" in result.stdout
    assert not result.stderr
    assert not re.search("deepspeed|pid=|INFO", result.stdout, re.IGNORECASE)


def test_no_process_outlives_the_run(demo):
    assert demo[2] == []


def test_the_run_directory_agrees_with_itself(demo):
    run = demo[0]
    summary, queries = run.summary, run.queries
    assert (summary["status"], summary["world_size"], summary["zero_stage"]) == ("completed", 1, 2)
    seconds = summary["seconds"]
    assert 0 < sum(seconds[part] for part in ("startup", "serve", "update", "evaluate")) <= seconds["total"]
    assert list(run.metrics) == ["episode", *(key for key in METRICS if key != "later")]
    assert run.metrics.iloc[-1].drop("episode").to_dict() == summary["final"]
    assert queries.groupby("episode").size().tolist() == [32] * 12
    assert set(queries["kind"]) == {"upstream", "answerable", "unanswerable", "ood"}
    assert summary["final"]["csr"] == pytest.approx(100 * queries["correct"].mean())
    assert (run.count("ukr"), run.count("csr"), run.count("forgetting")) == (200, len(queries), 0)
    updated = ~queries.groupby("episode")["correct"].all()
    assert queries.groupby("episode")["version"].max().tolist() == (updated.cumsum() - updated).tolist()


def test_the_config_names_the_back_end_that_was_chosen(demo):
    assert demo[0].config["cluster"]["matmul"] == demo[0].summary["matmul"] != "auto"


def test_the_frontier_passes_near_what_was_served(demo):
    run = demo[0]
    final = run.margins.query("model == 'final' and set == 'ekg'")
    assert 100 * (final["margin"] > 0).mean() == pytest.approx(run.summary["final"]["ekg"], abs=3)
    assert run.frontier_table.loc["final", "auroc"] > 0.9


def test_guarded_keeps_its_budget_and_its_saved_model_gives_the_answers_that_were_scored(demo, tmp_path):
    settings = {"strategy": "guarded", "stream.episodes": 8, "stream.alpha": 0.5, "eval.size": 100}
    script = (  # Twice in one process, as a notebook would.
        "import sim; sim.simulate(settings={'stream.episodes': 1, 'eval.size': 4}, out='before'); "
        f"sim.simulate(settings={settings | {'gate.budget': 5, 'checkpoint.every': 4}}, out='run')"
    )
    succeeded(call(sys.executable, "-c", script, cwd=tmp_path))
    run = sim.load(tmp_path / "run")
    before, after = run.summary["initial"], run.summary["final"]
    assert after["ukr"] >= before["ukr"] - 8  # Three points on other questions, and the test set's luck.
    assert after["ekg"] > after["far"] + 20
    assert run.summary["mean"]["efr"] >= 70
    assert run.summary["updates"]["refused"] == 0
    assert 100 * (
        run.margins.query("model == 'final' and set == 'ekg'")["margin"] > 0
    ).mean() == pytest.approx(after["ekg"])
    model, rows = sim.Model(run), run.held_out.groupby("set").head(15)
    assert [model.answer(row.question, row.context) for row in rows.itertuples()] == list(rows["prediction"])
    refused = rows.query("abstained").iloc[0]
    assert sim.ask(run, refused["question"], refused["context"])["final"] == "unanswerable"


def test_transformers_alone_repeats_the_final_answers(demo):
    run = demo[0]
    model = AutoModelForSeq2SeqLM.from_pretrained(run.path / "model")
    tokenizer = AutoTokenizer.from_pretrained(run.path / "model")
    rows = run.held_out.groupby("set").head(10)
    prompts = [f"question: {row.question} context: {row.context}" for row in rows.itertuples()]
    generated = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(generated, skip_special_tokens=True) == rows["prediction"].tolist()
    assert (rows["prediction"] != rows["initial_prediction"]).any()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("update.learning_rate=1", "Unknown key 'update.learning_rate'."),
        ("--beside=finetun", "finetun"),
        ("data.evolving=[absent.jsonl]", "absent.jsonl does not exist"),
        pytest.param("cluster.workers=100000", "Lower cluster.workers", marks=pytest.mark.slow),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, setting, message):
    result = evolvesim("run", "--out", "run", setting, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert not any(tmp_path.iterdir())


def test_a_run_is_never_overwritten(demo):
    run = demo[0]
    result = evolvesim("run", "--out", run.path)
    assert result.returncode == 2
    assert "never overwritten" in result.stderr
    assert json.loads((run.path / "summary.json").read_text()) == run.summary


def test_a_finished_run_is_judged_anew_by_another_budget(demo, tmp_path):
    run = shutil.copytree(demo[0].path / "beside", tmp_path / "run")
    assert "Do not update." in succeeded(evolvesim("run", "--out", run, "--resume"))
    assert "Update with finetune." in succeeded(
        evolvesim("run", "--out", run, "--resume", "compare.budget=99")
    )
    assert "Update with finetune." in (run / "report.html").read_text()


def test_a_run_outlasts_the_failure_of_the_one_beside_it(demo, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import strategies\nclass Mine(strategies.Strategy):\n def start(self): 1 / 0"
    )
    settings = ["stream.episodes=2", "cluster.local=true", "--out", "run", "--beside", "mine.py:Mine"]
    output = succeeded(evolvesim("run", *settings, cwd=tmp_path))
    assert "ZeroDivisionError" in output and "has no completed run, and is left out" in output
    assert sim.load(tmp_path / "run").completed
