"""A sweep on a head and a worker that share no disk. The worker is lost in the middle of a trial."""

import secrets
import shutil

import pytest

import sim
from sim.results.storage.sweep_state import SweepState
from tests.support.cluster import SHORT, TINY
from tests.support.command import BIN, ROOT, wait_until
from tests.support.machines import DISK, HEAD, Machine, can_make_machines, finished

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("machines")]


@pytest.fixture
def machines(tmp_path, tmp_path_factory):
    if not can_make_machines():
        pytest.skip("network namespaces cannot be made here")
    hidden, token = tmp_path_factory.getbasetemp(), secrets.token_hex(32)
    head = Machine(tmp_path / "head", hidden, HEAD, token)
    worker = Machine(tmp_path / "worker", hidden, "10.77.0.2", token)
    try:
        for machine in (head, worker):
            machine.variables["PYTHONPATH"] = str(ROOT)
        head.connect(worker)
        head.start_ray(1, "--head", "--include-dashboard=false")
        worker.start_ray(1, f"--address={HEAD}:6379")
        yield head, worker
    finally:
        head.switch_off()
        worker.switch_off()


def test_a_trial_of_a_lost_machine_goes_on_from_the_files_that_it_sent(machines, models):
    head, worker = machines
    shutil.copytree(models / "t5", head.folder / "model")
    (worker.folder / "gate").touch()
    # The trials are twins, since `er` never fills either buffer.
    (head.folder / "space.yaml").write_text("params.er.buffer_size: {grid_search: [5000, 6000]}")
    settings = [*SHORT, *TINY, "model.name=./model", "cluster.local=true"]
    settings += ["stream.episodes=4", "eval.every=1"]
    settings += [f"strategy=er+{ROOT}/tests/support/plugins/gated.py:Gated", "params.gated.waits=true"]
    settings += [f"params.gated.gate={DISK / 'gate'}", "sweep.checkpoint_minutes=0", "sweep.seeds=2"]
    settings += ["sweep.asha=false", "sweep.test=false"]
    command = [BIN / "evolvesim", "sweep", "--space", "space.yaml", "--out", "out", *settings]
    process, out = head.start(*command, RAY_ADDRESS=f"{HEAD}:6379"), head.folder / "out"

    def worker_is_waiting():
        if not (out / "sweep.json").exists():
            return False
        trials = SweepState.read(out).trials
        return sorted((trial.is_over, len(trial.reports)) for trial in trials) == [(False, 2), (True, 4)]

    wait_until(lambda: process.poll() is not None or worker_is_waiting())
    assert process.poll() is None, process.stdout.read()
    head.run("ip", "address", "add", f"{HEAD}/32", "dev", "lo")  # It must still reach its own Ray.
    head.run("ip", "link", "delete", "eth0")  # First, so that no process can say goodbye.
    worker.switch_off()
    finished(process)

    def episodes(machine):
        return [int(line.split()[-1]) for line in (machine.folder / "updates").read_text().splitlines()]

    assert episodes(worker) == [1, 2]
    assert episodes(head) == [1, 2, 3, 4, 1, 2, 3, 4, 3, 4, 1, 2, 3, 4]
    sweep = sim.load(out)
    assert sweep.table["status"].tolist() == ["completed", "completed"]
    first, second = sweep.runs.values()
    for name in ("queries.jsonl", "metrics.csv", "seed-1/queries.jsonl"):
        assert (first.path / name).read_bytes() == (second.path / name).read_bytes()
    later = sim.load(first.path / "seed-1")
    assert not later.queries.equals(first.queries)
    mean = (first.summary["final"]["csr"] + later.summary["final"]["csr"]) / 2
    assert sweep.table["csr"].tolist() == pytest.approx([mean, mean])
    assert not any((run.path / "queries.jsonl").stat().st_mode & 0o077 for run in (first, second))
    assert not list(out.rglob("checkpoints"))
