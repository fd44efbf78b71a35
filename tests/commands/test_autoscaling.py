"""Commands on a cluster that has no worker up, and on one that gains a node."""

import os
import subprocess
import sys

import pytest
import torch

import sim
from sim.results.storage.sweep_state import SweepState
from tests.support.autoscaling import HOLD, autoscaling_cluster
from tests.support.cluster import SHORT, TINY, running_cluster
from tests.support.command import BIN, ROOT, SECONDS, call, evolvesim, succeeded, wait_until

WAITING = "Waiting for the cluster's autoscaler to add nodes"
TWO_CPUS = {"cpu": ({"CPU": 1}, 2)}
WATCH = """
import sys
from pathlib import Path

from ray.util.placement_group import placement_group

from cluster.on_ray import autoscaler
from cluster.on_ray.connection import connect
from tests.support.command import wait_until

with connect():
    wait_until(autoscaler.has_autoscaler, 120)
    assert not autoscaler.is_adding_nodes()
    group = placement_group([{"CPU": 1}])
    wait_until(autoscaler.is_adding_nodes, 120)
    Path(sys.argv[1]).unlink()
    print(autoscaler.wait_for([group], 120))
"""


@pytest.fixture
def settings(models, tmp_path):
    return ["--out", tmp_path / "out", *SHORT, *TINY, f"model.name={models / 't5'}"]


@pytest.mark.parametrize("version", [1, 2])
def test_either_autoscaler_is_seen_to_start_a_node(tmp_path, version):
    (tmp_path / HOLD).touch()
    with autoscaling_cluster(tmp_path, TWO_CPUS, version) as variables:
        assert succeeded(call(sys.executable, "-c", WATCH, tmp_path / HOLD, **variables)) == "1\n"


@pytest.mark.slow
def test_a_run_has_its_nodes_started_and_one_that_they_cannot_hold_is_refused(settings, tmp_path):
    with autoscaling_cluster(tmp_path, TWO_CPUS, version=2) as variables:
        output = succeeded(evolvesim("run", *settings, "cluster.workers=2", **variables))
        refused = evolvesim(
            "run", *settings[2:], "cluster.workers=3", "cluster.device=cpu", cwd=tmp_path, **variables
        )
    assert WAITING in output
    assert "Running on the CPU, since the autoscaler added no GPU" in output
    assert sim.load(tmp_path / "out").summary["world_size"] == 2
    assert (refused.returncode, "the cluster has 2 CPU cores" in refused.stderr) == (2, True), refused.stderr


@pytest.mark.slow
def test_a_comparison_takes_all_that_the_earlier_autoscaler_can_add(settings, tmp_path):
    with autoscaling_cluster(tmp_path, TWO_CPUS, version=1) as variables:
        command = ["compare", "--strategies", "finetune", "--seeds", "3", *settings, "cluster.device=cpu"]
        output = succeeded(evolvesim(*command, **variables))
    assert WAITING in output
    assert "Running 2 at a time" in output


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_group_at_zero_is_started_and_tried(settings, tmp_path):
    """Its GPU is only declared, so the run finds that torch cannot use it."""
    with autoscaling_cluster(tmp_path, {"gpu": ({"CPU": 1, "GPU": 1}, 1)} | TWO_CPUS, version=2) as variables:
        output = succeeded(evolvesim("run", *settings, **variables))
    assert f"{WAITING}: 1 × {{'CPU': 1, 'GPU': 1}}" in output
    assert "Running on the CPU, since torch cannot use the GPU" in output


@pytest.mark.slow
@pytest.mark.parametrize("cap", ["null", 2])
def test_a_sweep_spreads_to_a_node_that_joins(settings, tmp_path, cap):
    out, gate = tmp_path / "out", tmp_path / "gate"
    gate.touch()
    (tmp_path / "space.yaml").write_text("update.lr: {grid_search: [0.01, 0.02]}")
    gated = [
        f"strategy={ROOT}/tests/support/plugins/gated.py:Gated",
        f"params.gated.gate={gate}",
        "params.gated.waits=true",
    ]
    command = [
        "sweep",
        "--space",
        tmp_path / "space.yaml",
        *settings,
        *gated,
        "sweep.test=false",
        f"cluster.max_cores={cap}",
    ]

    def wait_for_running(count):
        wait_until(
            lambda: (
                process.poll() is not None
                or ((out / "sweep.json").exists() and SweepState.read(out).count("running") == count)
            ),
            300,
        )

    with running_cluster(tmp_path, 1) as cluster:
        process = subprocess.Popen(
            [BIN / "evolvesim", *command],
            env=os.environ | cluster.variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            wait_for_running(1)
            cluster.add_node()
            wait_for_running(2)
            gate.unlink()
            output = process.communicate(timeout=SECONDS)[0]
        finally:
            process.kill()
    assert "Running 1 at a time" in output
    assert len({run.summary["nodes"][0] for run in sim.load(out).runs.values()}) == 2
