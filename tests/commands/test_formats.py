"""What earlier versions stored still opens, whole."""

import json
import shutil

import pandas as pd
import pytest

import sim
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.data.reading import read_data
from sim.report.page import write_report
from sim.simulation.task_setups import build_setup
from tests.support.command import ROOT, distance_moved, evolvesim, succeeded


@pytest.fixture(params=sorted((ROOT / "tests/fixtures").glob("format-*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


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
    setup, resolved = build_setup(config, read_data(config)), ResolvedConfig(config)
    setup.admit(resolved)
    assert [label.samples for label in resolved.fisher_labels.values()] == [4]
    assert not any("other examples" in warning for warning in setup.warnings)


def test_a_checkpoint_resumes_to_the_stored_run_and_only_on_its_own_model(stored, models):
    out, before = stored / "unfinished", (stored / "unfinished/summary.json").read_text()
    refused = evolvesim("run", "--out", out, "--resume", f"model.name={models / 'bart'}")
    assert (refused.returncode, "the model has changed" in refused.stderr) == (2, True), refused.stderr
    assert json.loads((out / "summary.json").read_text()) == json.loads(before)
    output = succeeded(evolvesim("run", "--out", out, "--resume", f"model.name={stored / 'f0'}"))
    assert "Going on from the checkpoint" in output
    resumed, whole = sim.load(out), sim.load(stored / "run")
    assert resumed.queries.equals(whole.queries)
    assert distance_moved(resumed) == pytest.approx(distance_moved(whole), rel=2e-3)


def test_a_comparison_goes_on_with_its_model_moved_and_not_with_another(stored, models):
    out = stored / "comparison"
    again = ["compare", "--config", out / "config.yaml", "--out", out]
    assert "2 of 2 runs are already finished" in succeeded(evolvesim(*again, f"model.name={stored / 'f0'}"))
    table = (out / "table.csv").read_text()
    refused = evolvesim(*again, "--strategies", "l2", f"model.name={models / 'bart'}")
    assert "holds another comparison: the model has changed" in refused.stderr
    assert (out / "table.csv").read_text() == table
