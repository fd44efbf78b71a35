"""Stopping a command, in each way that terminals and schedulers do."""

import os
import signal
import subprocess
import uuid
from contextlib import suppress

import joblib
import pandas as pd
import psutil
import pytest

import sim
from sim.results.storage.sweep_state import SweepState
from tests.support.cluster import SHORT, TINY
from tests.support.command import BIN, ROOT, SECONDS, evolvesim, succeeded, survivors, wait_until

GATED = f"{ROOT}/tests/support/plugins/gated.py:Gated"
pytestmark = pytest.mark.slow


def ctrl_c(pid):
    os.killpg(pid, signal.SIGINT)


def kill(pid):
    os.kill(pid, signal.SIGTERM)


def timeout(pid):
    kill(pid)
    os.killpg(pid, signal.SIGTERM)


def systemd(pid):
    """Slurm does the same: it signals every process, whatever its group."""
    for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def interrupt(command, out, stop, is_under_way):
    marker = uuid.uuid4().hex
    with subprocess.Popen(
        [BIN / "evolvesim", *command, "--out", out],
        env=os.environ | {"MARKER": marker},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_under_way())
            assert len(survivors(marker)) > 1
            stop(process.pid)
            errors = process.communicate(timeout=SECONDS)[1]
        finally:
            process.kill()
    assert (process.returncode, errors) == (130, f"Interrupted. What there is so far is in {out}\n")
    assert survivors(marker) == []
    assert "SIGTERM received" not in (out / "run.log").read_text()  # Ray's crash handler.
    return sim.load(out)


@pytest.fixture
def gated(models, tmp_path):
    """Settings under which the strategy `GATED` waits in its third update, and a test of whether it does."""
    gate, updates = tmp_path / "gate", tmp_path / "updates"
    gate.touch()
    settings = [f"model.name={models / 't5'}", *SHORT, *TINY, "checkpoint.every=1"]
    settings += [f"params.gated.gate={gate}", "params.gated.waits=true"]
    return settings, lambda: updates.exists() and updates.read_text().count("\n") >= 2


@pytest.mark.parametrize("stop", [ctrl_c, kill, timeout, systemd])
def test_a_stopped_run_keeps_its_results_and_ends_every_process(gated, tmp_path, stop):
    settings, is_waiting = gated
    run = interrupt(["run", f"strategy={GATED}", *settings], tmp_path / "run", stop, is_waiting)
    assert run.summary["status"] == "interrupted"
    assert len(run.queries) >= 8
    assert any((run.path / "checkpoints").iterdir())


def test_a_stopped_comparison_has_the_table_of_its_finished_runs_and_goes_on(gated, tmp_path):
    settings, is_waiting = gated
    command = ["compare", "--strategies", f"er,{GATED}", "--seeds", "1", "cluster.max_cores=1", *settings]
    out = tmp_path / "out"
    finished = interrupt(command, out, timeout, is_waiting).runs["er"][0]
    table = pd.read_csv(out / "table.csv")
    assert table["status"].tolist() == ["completed", "unfinished"]
    assert table["csr"][0] == pytest.approx(finished.summary["final"]["csr"])

    (tmp_path / "gate").unlink()
    assert "1 of 2 runs are already finished" in succeeded(evolvesim(*command, "--out", out))
    assert pd.read_csv(out / "table.csv")["status"].tolist() == ["completed", "completed"]


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="it needs two cores")
def test_a_stopped_comparison_interrupts_each_of_its_runs_side_by_side(gated, tmp_path):
    out = tmp_path / "out"
    command = ["compare", "--strategies", GATED, "--seeds", "3", "compare.at_once=2", *gated[0]]

    def both_are_waiting():
        return len(list(out.glob("runs/*/*/checkpoints/episode-000002.safetensors"))) == 2

    (runs,) = interrupt(command, out, ctrl_c, both_are_waiting).runs.values()
    assert [run.summary["status"] for run in runs] == ["interrupted", "interrupted"]


def test_a_stopped_sweep_keeps_its_trial_for_later_and_started_none_beyond_its_cap(gated, tmp_path):
    settings, is_waiting = gated
    (tmp_path / "space.yaml").write_text(f"strategy: {GATED}\nupdate.lr: [0.01, 0.02]")
    command = ["sweep", "--space", tmp_path / "space.yaml", f"strategy={GATED}", *settings]
    command += ["cluster.max_cores=1", "eval.every=1"]
    sweep = interrupt(command, tmp_path / "out", systemd, is_waiting)
    assert [trial.is_over for trial in SweepState.read(sweep.path).trials] == [False]
    assert sim.load(sweep.path / "trials/trial-001").summary["status"] == "interrupted"
