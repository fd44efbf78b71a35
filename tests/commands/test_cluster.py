"""Commands on a cluster of two nodes that is already running."""

import json
import shutil

import pytest
from safetensors.torch import load_file

from tests.support.cluster import SHORT, TINY, submit
from tests.support.command import ROOT, evolvesim, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


def test_a_job_with_a_working_dir_takes_a_users_files_to_both_nodes_and_outlives_it(
    cluster, models, tmp_path
):
    for name in ("cluster", "examples", "sim", "strategies", "tune_spaces"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name, ignore=shutil.ignore_patterns("*.pyc"))
    # In a folder that is on no worker's path.
    (tmp_path / "beside.py").write_text("def halve(vector): return vector / 2")
    (tmp_path / "mine.py").write_text(
        "from beside import halve\nfrom strategies import Strategy\n"
        "class Half(Strategy):\n    def rule(self, step, gradient): return halve(gradient)"
    )
    run = submit(
        cluster,
        *("--working-dir", tmp_path / "checkout", "--", "python", "sim/run.py", *SHORT, *TINY),
        *(f"model.name={models / 't5'}", "cluster.workers=2", "cluster.zero_stage=3"),
        f"strategy=er+examples/my_strategy.py:MyStrategy+{tmp_path}/mine.py:Half",
    )
    assert run.path.parent == cluster.home / "evolvesim-runs"
    assert (run.summary["status"], run.summary["world_size"], run.summary["zero_stage"]) == (
        "completed",
        2,
        3,
    )
    assert run.updates["penalty_norm.my_strategy"].iloc[-1] > 0


def test_the_papers_recipe_from_pretraining_to_a_job(cluster, models, tmp_path):
    def pretrain(out, steps, *more):
        settings = [f"model.name={models / 'bart'}", "pretrain.batch_size=8", "pretrain.lr=0.01", *TINY]
        command = ["pretrain", "--config", "paper", "--out", out, f"pretrain.max_steps={steps}", *settings]
        return succeeded(evolvesim(*command, *more, **cluster.variables))

    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    pretrain(whole, 6)
    pretrain(resumed, 3, "cluster.workers=2")
    assert "[3/6]" in pretrain(resumed, 6, "--resume")
    losses = json.loads((resumed / "pretrain.json").read_text())["losses"]
    assert losses["0"] > losses["3"] > losses["6"]
    expected = json.loads((whole / "pretrain.json").read_text())["losses"]["6"]
    assert losses["6"] == pytest.approx(expected, rel=1e-3)

    run = submit(
        cluster,
        *("--", "python", "sim/run.py", "--config", "paper", "--out", tmp_path / "run", *SHORT, *TINY),
        *(f"model.name={resumed / 'model'}", "strategy=mir+ip_reg+l2", "params.mir.candidates=40"),
        "eval.min_ukr=0",
    )
    first, last = (load_file(folder / "model/model.safetensors") for folder in (resumed, run.path))
    name = "model.encoder.layers.0.fc1.weight"
    shift = run.weight_shift.set_index("parameter")["shift_norm"][name]
    assert 0 < shift == pytest.approx((last[name] - first[name]).norm().item())
