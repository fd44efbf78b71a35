"""`evolvesim run`, on its own private Ray."""

import json
import re
import shutil
import sys

import pytest

import sim
from tests.support.command import call, evolvesim, succeeded


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_the_screen_has_progress_and_names_and_no_chatter(demo):
    run, result, _ = demo
    assert re.findall(r"^ *(\d+)/12\b", result.stdout, re.MULTILINE) == 2 * list(map(str, range(13)))
    assert "Training the demo's model" in result.stdout and "Old skills kept (ukr)" in result.stdout
    assert "–" not in result.stdout and "\x1b" not in result.stdout
    assert f"Results: {run.path}" in result.stdout
    assert not result.stderr
    assert not re.search("deepspeed|pid=|INFO", result.stdout, re.IGNORECASE)


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_no_process_outlives_the_run(demo):
    assert demo[2] == []


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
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


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_a_run_is_never_overwritten(demo):
    run = demo[0]
    result = evolvesim("run", "--out", run.path)
    assert result.returncode == 2
    assert "never overwritten" in result.stderr
    assert json.loads((run.path / "summary.json").read_text()) == run.summary


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_a_finished_run_is_judged_anew_by_another_budget(demo, tmp_path):
    run = shutil.copytree(demo[0].path / "beside", tmp_path / "run")
    assert "Do not update." in succeeded(evolvesim("run", "--out", run, "--resume"))
    assert "Update with finetune." in succeeded(
        evolvesim("run", "--out", run, "--resume", "compare.budget=99")
    )
    assert "Update with finetune." in (run / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_a_run_outlasts_the_failure_of_the_one_beside_it(demo, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import strategies\nclass Mine(strategies.Strategy):\n def start(self): 1 / 0"
    )
    settings = ["stream.episodes=2", "cluster.local=true", "--out", "run", "--beside", "mine.py:Mine"]
    output = succeeded(evolvesim("run", *settings, cwd=tmp_path))
    assert "ZeroDivisionError" in output and "has no completed run, and is left out" in output
    assert sim.load(tmp_path / "run").completed
