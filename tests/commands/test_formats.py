"""What earlier versions stored still opens, whole."""

import json
import shutil

import pandas as pd
import pytest

import sim
from sim.report.page import write_report
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.fisher_file import ModelIdentity
from sim.runtime.inputs.assets import RunAssets
from sim.tasks.qa.demo_model import cache_folder
from tests.support.command import ROOT, distance_moved, evolvesim, succeeded
from tests.support.service import service

LOCAL = {"cluster.local": True}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=sorted((ROOT / "tests/fixtures").glob("format-*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def test_a_run_has_all_of_its_rows_and_its_config_loads(stored):
    run = sim.load(stored / "run")
    for table in ("queries", "serving", "updates", "held_out", "weight_shift"):
        assert len(getattr(run, table)) == (run.path / f"{table}.jsonl").read_text().count("\n") > 0
    assert run.table["final"].dropna().to_dict() == run.metrics.iloc[-1].drop("episode").dropna().to_dict()
    assert load_config(run.path / "config.yaml").params["errors"] == {"count": 2}


@pytest.mark.parametrize(("name", "file"), [("comparison", "table.csv"), ("sweep", "trials.csv")])
def test_a_table_is_what_was_saved(stored, name, file):
    saved = pd.read_csv(stored / name / file).select_dtypes("number").dropna(axis=1)
    pd.testing.assert_frame_equal(sim.load(stored / name).table[list(saved)], saved, check_dtype=False)
    assert "ukr" in saved


@pytest.mark.parametrize("name", ["run", "unfinished", "comparison", "sweep", "fisher"])
def test_each_has_a_report(stored, name):
    assert "<svg" in write_report([stored / name]).read_text()


def test_a_fisher_is_accepted_for_its_model(stored):
    settings = {
        "model.name": str(stored / "f0"),
        "strategy": "ewc",
        "params.ewc.fisher_file": str(stored / "fisher"),
    }
    config = load_config(stored / "fisher/config.yaml", settings)
    resolved = ResolvedConfig(config)
    assets = RunAssets(resolved, resolved.read_corpus())
    assets.add_run(resolved)
    assert [label.samples for label in resolved.fisher_labels.values()] == [4]
    assert not any("other examples" in warning for warning in assets.warnings)


def test_a_fisher_of_the_demos_model_under_its_earlier_revision_is_accepted():
    earlier = ModelIdentity(name="demo", revision="demo-a82a25a8e7655dd4", task="qa", lora=None)
    now = earlier.model_copy(update={"revision": cache_folder(load_config().model).name})
    assert not earlier.differs_from(now)
    assert "another model" in earlier.differs_from(now.model_copy(update={"name": "t5"}))


def test_a_checkpoint_resumes_to_the_stored_run_and_only_on_its_own_model(stored, models):
    out, before = stored / "unfinished", (stored / "unfinished/summary.json").read_text()
    with pytest.raises(sim.InputError, match="the model has changed"):
        sim.simulate(settings=LOCAL | {"model.name": str(models / "bart")}, out=out, resume=True)
    assert json.loads((out / "summary.json").read_text()) == json.loads(before)

    resumed = sim.simulate(settings=LOCAL | {"model.name": str(stored / "f0")}, out=out, resume=True)
    whole = sim.load(stored / "run")
    assert resumed.serving.iloc[0].equals(
        sim.load(ROOT / "tests/fixtures" / stored.name / "unfinished").serving.iloc[0]
    )
    assert resumed.queries.equals(whole.queries)
    assert resumed.metrics[list(whole.metrics)].equals(whole.metrics)
    assert distance_moved(resumed) == pytest.approx(distance_moved(whole), rel=2e-3)


def test_a_checkpoint_in_shards_resumes_to_the_stored_run(tmp_path):
    stored = ROOT / "tests/fixtures/format-2"
    out = shutil.copytree(stored / "sharded", tmp_path / "run")
    resumed = sim.simulate(settings={"model.name": str(stored / "f0")}, out=out, resume=True)
    assert resumed.serving.iloc[0].equals(sim.load(stored / "sharded").serving.iloc[0])
    assert resumed.queries.equals(sim.load(stored / "run").queries)
    assert distance_moved(resumed) == pytest.approx(distance_moved(sim.load(stored / "run")), rel=2e-3)


def test_a_comparison_goes_on_with_its_model_moved_and_not_with_another(stored, models):
    out, summaries = stored / "comparison", sorted(stored.glob("comparison/runs/*/*/summary.json"))
    before = [file.read_text() for file in summaries]
    more = {"strategies": ["finetune", "er", "l2"], "out": out}
    table = sim.compare(out / "config.yaml", LOCAL | {"model.name": str(stored / "f0")}, **more).table
    assert table["status"].tolist() == ["completed"] * 3
    assert [file.read_text() for file in summaries] == before

    saved = (out / "table.csv").read_text()
    with pytest.raises(sim.InputError, match="holds another comparison: the model has changed"):
        sim.compare(out / "config.yaml", {"model.name": str(models / "bart")}, strategies=["mir"], out=out)
    assert (out / "table.csv").read_text() == saved


@pytest.mark.slow
def test_a_sweep_runs_a_trial_that_was_not_over(stored):
    out, before = stored / "sweep", sim.load(stored / "sweep").table
    state = json.loads((out / "sweep.json").read_text())
    state["trials"][1] |= {"status": "running", "reports": []}
    (out / "sweep.json").write_text(json.dumps(state))
    more = [f"model.name={stored / 'f0'}", "cluster.local=true"]
    assert "1 of 2 trials are already over" in succeeded(evolvesim("sweep", "--out", out, "--resume", *more))
    columns = ["status", "rank", "update.lr", "score", "efr_mean", "ukr", "csr"]
    pd.testing.assert_frame_equal(sim.load(out).table[columns], before[columns])


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("tests/fixtures/*/guarded")), ids=lambda at: at.parent.name
)
def test_a_model_with_a_responder_gives_the_answers_that_were_scored(folder):
    run = sim.load(folder)
    model = sim.Model(run)
    assert [model.answer(row.question, row.context) for row in run.held_out.itertuples()] == list(
        run.held_out["prediction"]
    )


def test_a_run_is_served_with_the_answers_that_were_scored(stored, tmp_path):
    held_out = sim.load(stored / "run").held_out
    with service(tmp_path / "live", stored / "run", {"model.name": str(stored / "f0")}) as caller:
        replies = [caller.ask(row.question, row.context) for row in held_out.itertuples()]
        for reply in replies[:2]:
            caller.feedback(reply, answer="tea")
        assert caller.settle() == 1
    assert [each.text for each in replies] == list(held_out["prediction"])


@pytest.mark.parametrize(
    ("name", "holds_its_model"), [("format-2", False), ("format-3", True), ("format-4", True)]
)
def test_a_server_resumes_with_its_version_and_its_waiting_feedback(tmp_path, name, holds_its_model):
    stored = ROOT / "tests/fixtures" / name
    folder = shutil.copytree(stored / "server", tmp_path / "server")
    model = {} if holds_its_model else {"model.name": str(stored / "f0")}
    with service(folder, settings=model | {"serve.wait_seconds": 0}) as caller:
        assert (caller.service.live, caller.settle(), caller.restore(1).live) == (1, 2, 1)
        assert vars(caller.status().activity.total) == {"queries": 4, "feedback": 4, "errors": 4}
    assert list(sim.read_log(folder)["answers"]) == [["tea"]] * 4
