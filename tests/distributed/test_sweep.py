"""`evolvesim sweep`: two trials on Ray Tune."""

import pandas as pd
import pytest
import yaml

import sim
from tests.support.cluster import SHORT, TINY
from tests.support.command import evolvesim, succeeded

pytestmark = pytest.mark.xdist_group("distributed")

IDLE, LEARNING = 1e-9, 0.01


@pytest.fixture(scope="module")
def sweep(cluster, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "space.yaml").write_text(yaml.safe_dump({"update.lr": {"grid_search": [IDLE, LEARNING]}}))
    settings = [*SHORT, *TINY, f"model.name={models / 't5'}", "strategy=er", "eval.every=1"]
    settings += ["sweep.asha=false", "sweep.objective=weighted", "sweep.min_gain=0", "sweep.test=false"]
    command = ["sweep", "--space", folder / "space.yaml", "--out", folder / "out", *settings]
    succeeded(evolvesim(*command, **cluster.variables))
    return sim.load(folder / "out")


@pytest.fixture(scope="module")
def trials(sweep):
    """The run of each learning rate."""
    return {run.config["update"]["lr"]: run for run in sweep.runs.values()}


def test_each_trial_trains_at_its_own_rate_on_the_same_stream(sweep, trials):
    table = pd.read_csv(sweep.path / "trials.csv").set_index("update.lr")
    assert table["status"].to_dict() == {IDLE: "completed", LEARNING: "completed"}
    assert trials[IDLE].queries["id"].tolist() == trials[LEARNING].queries["id"].tolist()
    shifts = {rate: run.weight_shift["shift_norm"].sum() for rate, run in trials.items()}
    assert shifts[LEARNING] > 1000 * shifts[IDLE]
    for rate, run in trials.items():
        assert table["ukr"][rate] == pytest.approx(run.summary["final"]["ukr"])


def test_the_trials_run_on_both_nodes(trials):
    assert len({node for run in trials.values() for node in run.summary["nodes"]}) == 2


def test_the_trial_with_the_higher_score_is_written_out_as_the_best(sweep):
    scores = sweep.table.set_index("update.lr")["score"]
    assert scores[IDLE] != scores[LEARNING]
    assert yaml.safe_load(sweep.best.read_text())["update"]["lr"] == scores.idxmax()
