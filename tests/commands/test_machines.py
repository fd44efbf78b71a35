"""The first command on other machines than an idle Linux server."""

import os
import shutil
import sys

import joblib
import pytest
import torch

import sim
from sim.commands.main import main
from tests.support.cluster import SHORT, TINY
from tests.support.command import BIN, ROOT, call, evolvesim, succeeded

THREADS = f"{ROOT}/tests/support/plugins/threads.py:Threads"
GRAPHICS = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
MACOS = {"PYTHONPATH": str(ROOT / "tests/support/macos")}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
with_two_cores = pytest.mark.skipif(joblib.cpu_count() < 2, reason="this machine has one core")


@pytest.fixture
def tiny_run(models, tmp_path):
    return [BIN / "evolvesim", "run", "--out", tmp_path / "run", f"model.name={models / 't5'}", *SHORT, *TINY]


@pytest.mark.slow
@without_gpu
@with_two_cores
def test_a_simulated_mac_trains_on_two_cpu_ranks_and_says_why(tiny_run, tmp_path):
    own_network = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    lo0 = "ip link set lo name lo0 && ip link set lo0 up"
    if not shutil.which("unshare") or call(*own_network, lo0).returncode:
        pytest.skip("a loopback interface cannot be renamed here")
    script = f'{lo0} && unset GLOO_SOCKET_IFNAME && exec "$@"'
    output = succeeded(call(*own_network, script, "sh", *tiny_run, "cluster.workers=2", **MACOS, **GRAPHICS))
    (note,) = (line for line in output.splitlines() if "GPU" in line)
    assert note.startswith("Running on the CPU, since torch cannot use the GPU")
    run = sim.load(tmp_path / "run")
    assert (run.summary["world_size"], run.summary["matmul"]) == (2, "torch")
    assert run.weight_shift["shift_norm"].sum() > 0


@pytest.mark.slow
@without_gpu
def test_asking_for_a_gpu_that_torch_cannot_use_says_what_to_install(tiny_run, tmp_path):
    result = call(*tiny_run, "cluster.device=gpu", **GRAPHICS)
    assert result.returncode == 2
    assert "torch cannot use the GPU" in result.stderr
    assert "Install a current NVIDIA driver and a CUDA build of torch" in result.stderr
    assert not (tmp_path / "run").exists()


def test_windows_is_sent_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    main(["strategies", "er"])  # So that no library is first imported on "Windows".
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(["run"]) == 2
    assert "Use WSL" in capsys.readouterr().err
    made = call("make", "run", OS="Windows_NT")
    assert made.returncode != 0
    assert "Use WSL" in made.stderr


@pytest.mark.slow
@with_two_cores
def test_offline_keeps_all_its_threads_under_a_lag_and_they_are_not_starved(tiny_run, tmp_path):
    settings = [f"strategy={THREADS}", "update.lag=1", "cluster.threads=2", "params.threads.upstream_size=4"]
    file = tmp_path / "threads"
    succeeded(call(*tiny_run, *settings, THREADS_FILE=str(file)))
    assert file.read_text() == f"2 {os.nice(0)}"


@pytest.mark.slow
@with_two_cores
@pytest.mark.skipif(not shutil.which("taskset"), reason="this system has no CPU affinity")
def test_a_command_keeps_to_its_cpu_affinity(tiny_run):
    result = call("taskset", "-c", min(os.sched_getaffinity(0)), *tiny_run, "cluster.workers=2")
    assert "the cluster has 1 CPU cores" in result.stderr


@pytest.mark.slow
@with_two_cores
def test_a_comparison_keeps_to_max_cores(models, tmp_path):
    settings = [
        f"model.name={models / 't5'}",
        *SHORT,
        *TINY,
        "cluster.max_cores=1",
        "params.threads.upstream_size=4",
    ]
    command = ["compare", "--strategies", THREADS, "--seeds", "2", "--out", tmp_path / "out", *settings]
    assert "Running 1 at a time" in succeeded(evolvesim(*command, THREADS_FILE=str(tmp_path / "threads")))
    assert (tmp_path / "threads").read_text().startswith("1 ")


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_check_strategy_on_one_core_says_what_it_leaves_out(demo):
    output = succeeded(evolvesim("check-strategy", "finetune", "cluster.max_cores=1"))
    assert "Not checked, since that takes two cores: 1 and 2 ranks agree." in output
    assert "1 of 1 strategy passed." in output
