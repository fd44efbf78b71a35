"""Runs that meet real faults, beside one that meets none."""

import os
import shutil
import signal
import subprocess
import uuid
from types import SimpleNamespace

import pytest

import sim
from tests.support.cluster import TINY, running_cluster
from tests.support.command import BIN, ROOT, call, distance_moved, evolvesim, succeeded, survivors, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("crashed")]

FRAGILE = ROOT / "tests/support/plugins/fragile.py"
RESULTS = ("queries.jsonl", "events.jsonl", "metrics.csv", "held_out.jsonl", "weight_shift.jsonl")
EVERY_KIND_OF_STATE = [
    *TINY,
    *(f"strategy=er+ewc+{FRAGILE}:Fragile", "params.ewc.online=true", "params.ewc.fisher_size=4"),
    *(f"trigger=errors+{FRAGILE}:Brittle", "params.errors.count=5", "update.lag=1", "gate.budget=100"),
    *("feedback.share=0.8", "feedback.delay=1", "feedback.wrong=0.1", "update.lr=0.003", "update.epochs=2"),
    *("stream.episodes=14", "stream.size=6", "eval.size=8", "checkpoint.every=1"),
]


def settings(model, faults):
    folders = [f"params.{name}.faults={faults}" for name in ("fragile", "brittle")]
    return [*EVERY_KIND_OF_STATE, f"model.name={model}", *folders]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.suffix != ".log"}


@pytest.fixture(scope="module")
def crashed(models, tmp_path_factory):
    """A run that loses a rank, then its server, and is then killed outright."""
    folder, marker = tmp_path_factory.mktemp("crashes"), uuid.uuid4().hex
    out, faults = folder / "killed", folder / "faults"
    faults.mkdir()
    given = settings(models / "t5", faults)
    succeeded(evolvesim("run", "--out", folder / "calm", *given))
    for name in ("rank", "server", "hold"):
        (faults / name).touch()
    with subprocess.Popen(
        [BIN / "evolvesim", "run", "--out", out, *given],
        env=os.environ | {"MARKER": marker},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or (faults / "held").exists())
            rivals = [evolvesim("run", "--out", out, *more) for more in ([], ["--resume"])]
        finally:
            process.kill()
        output = process.stdout.read()
    assert process.returncode == -signal.SIGKILL, output
    wait_until(lambda: not survivors(marker), 120)
    (faults / "hold").unlink()
    return SimpleNamespace(
        calm=sim.load(folder / "calm"), out=out, faults=faults, output=output, rivals=rivals
    )


@pytest.fixture
def copy(crashed, tmp_path):
    return shutil.copytree(crashed.out, tmp_path / "copy")


def test_a_dead_rank_and_a_dead_server_are_replaced_from_a_checkpoint(crashed):
    assert "restart 2 of 3" in crashed.output
    assert crashed.output.count("Going on from the checkpoint") == 2
    assert sim.load(crashed.out).summary["restarts"] == 2


def test_a_second_process_is_turned_away(crashed):
    for rival in crashed.rivals:
        assert (rival.returncode, "Another process is working in" in rival.stderr) == (2, True), rival.stderr


def test_other_settings_are_refused_and_nothing_is_touched(copy):
    before = {file: content for file, content in contents(copy).items() if file.name != ".lock"}
    result = evolvesim("run", "--out", copy, "--resume", "feedback.delay=2")
    assert (result.returncode, "feedback.delay was 1, and is now 2" in result.stderr) == (2, True)
    assert contents(copy) == before


def test_past_a_damaged_checkpoint_it_ends_as_if_nothing_had_happened(crashed, copy):
    older, newest = sorted((copy / "checkpoints").glob("*.safetensors"))
    with newest.open("r+b") as file:
        file.seek(-200, os.SEEK_END)
        file.write(b"rot")
    with (copy / "queries.jsonl").open("a") as file:
        file.write('{"episode": 99, "id": "half a ro')
    output = succeeded(evolvesim("run", "--out", copy, "--resume"))
    assert f"{newest} is damaged" in output
    assert f"after episode {int(older.stem[-6:])}." in output
    for name in RESULTS:
        assert (copy / name).read_bytes() == (crashed.calm.path / name).read_bytes()
    run = sim.load(copy)
    assert run.updates.drop(columns="seconds").equals(crashed.calm.updates.drop(columns="seconds"))
    assert run.summary["mean"] == crashed.calm.summary["mean"]
    assert run.summary["updates"]["released"] > 3
    assert not (copy / "checkpoints").exists()
    assert "already complete" in succeeded(evolvesim("run", "--out", copy, "--resume"))


def test_it_resumes_on_two_ranks_at_stage_three_and_outlives_a_node(crashed, copy, tmp_path):
    (crashed.faults / "node").touch()
    with running_cluster(tmp_path, 3) as (_, variables, *_):
        more = ["cluster.workers=2", "cluster.zero_stage=3"]
        output = succeeded(evolvesim("run", "--out", copy, "--resume", *more, **variables))
    run, calm = sim.load(copy), crashed.calm
    assert "A process of the run died" in output
    assert (run.summary["world_size"], run.summary["zero_stage"]) == (2, 3)
    assert run.queries.equals(calm.queries)
    assert distance_moved(run) == pytest.approx(distance_moved(calm), rel=2e-3)


def test_a_full_disk_gets_a_message_and_keeps_the_checkpoints(crashed, copy, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or call(*own_mounts, "mount", "-t", "tmpfs", "none", tmp_path).returncode:
        pytest.skip("a small file system cannot be mounted here")
    size = sum(file.stat().st_size + 4096 for file in copy.rglob("*")) + 50_000
    script = f"""mkdir disk && mount -t tmpfs -o size={size} none disk && cp -r copy disk/run
        {BIN}/evolvesim run --out disk/run --resume; status=$?; cp -r disk/run after; exit $status"""
    result = call(*own_mounts, "sh", "-c", script, cwd=tmp_path)
    assert result.returncode == 1
    assert "The disk is full" in result.stderr
    assert "Traceback" not in result.stderr
    before, after = (list(contents(tmp_path / name / "checkpoints").values()) for name in ("copy", "after"))
    assert sorted(after) == sorted(before)


def test_restarts_are_bounded(crashed, models, tmp_path):
    (tmp_path / "always").touch()
    result = evolvesim(
        "run", "--out", tmp_path / "run", *settings(models / "t5", tmp_path), "checkpoint.restarts=0"
    )
    assert (result.returncode, "checkpoint.restarts=0" in result.stderr) == (1, True), result.stderr
    assert sim.load(tmp_path / "run").summary["status"] == "failed"
