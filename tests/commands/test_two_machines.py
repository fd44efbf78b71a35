"""A head and a worker that share a network cable, and no disk."""

import re
import secrets
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pandas as pd
import pytest

import sim
from sim.tasks.qa import generated
from tests.support.cluster import SHORT, TINY
from tests.support.command import BIN, distance_moved, wait_until
from tests.support.families import write_with_own_code
from tests.support.hub import client_variables
from tests.support.machines import DISK, HEAD, Machine, can_make_machines, finished, start_services

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("machines"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
JOINED = {"RAY_ADDRESS": f"{HEAD}:6379"}
PLUGIN = """
import pathlib, time
from strategies import Strategy

class Waiting(Strategy):
    def after_update(self, episode):
        while episode.number >= 3 and pathlib.Path("/mnt/hold").exists():
            pathlib.Path("/mnt/held").touch()
            time.sleep(0.1)
"""


@pytest.fixture
def machines(tmp_path, tmp_path_factory):
    if not can_make_machines():
        pytest.skip("network namespaces cannot be made here")
    ray_token = secrets.token_hex(32)
    with ExitStack() as stack:

        def machine(name, address):
            made = Machine(tmp_path / name, tmp_path_factory.getbasetemp(), address, ray_token)
            stack.callback(made.switch_off)
            return made

        def add_worker(name, address, cores):
            worker = machine(name, address)
            head.connect(worker)
            if not (head.folder / "ray.log").exists():
                head.start_ray(1, "--head", "--include-dashboard=false")
            worker.start_ray(cores, f"--address={JOINED['RAY_ADDRESS']}")
            return worker

        head = machine("head", HEAD)
        yield SimpleNamespace(head=head, worker=add_worker("worker", "10.77.0.2", 1), add_worker=add_worker)


def test_two_ranks_learn_from_the_heads_files_and_outlive_the_worker(machines, models, tmp_path, monkeypatch):
    head, worker = machines.head, machines.worker
    write_with_own_code(models / "chat", head.folder / "model")
    (head.folder / "mine.py").write_text(PLUGIN)
    rows = [(row.question, row.context, row.answers[0]) for row in generated.records("upstream")[:80]]
    pd.DataFrame(rows, columns=["question", "context", "answer"]).to_csv(head.folder / "log.csv")
    settings = [
        "model.name=./model",
        "model.trust_remote_code=true",
        "strategy=er+l2+mine.py:Waiting",
        "stream.size=8",
    ]
    settings += [
        "model.max_input_tokens=64",
        "model.max_answer_tokens=6",
        "update.optimizer=sgd",
        "update.lr=0.02",
    ]
    (worker.folder / "hold").touch()
    spread = ["cluster.workers=2", "cluster.zero_stage=3", "checkpoint.every=1"]
    process = head.start(
        BIN / "evolvesim", "run", "--log", "log.csv", "--out", "run", *settings, *spread, **JOINED
    )
    wait_until(lambda: process.poll() is not None or (worker.folder / "held").exists())
    assert process.poll() is None, process.stdout.read()
    assert len(set(sim.load(head.folder / "run").summary["nodes"])) == 2

    head.run("ip", "link", "delete", "eth0")  # First, so that no process can say goodbye.
    worker.switch_off()
    assert len(list(worker.folder.glob("tmp/ray/session_2*/evolvesim/*/model.safetensors"))) == 1
    machines.add_worker("spare", "10.77.0.3", 2)
    assert "Going on from the checkpoint after episode 2" in finished(process)

    monkeypatch.chdir(head.folder)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    alone = sim.simulate(
        "log", [*settings, "stream.log=log.csv", "cluster.local=true"], out=tmp_path / "alone"
    )
    run = sim.load(head.folder / "run")
    assert run.summary["restarts"] == 1
    assert run.queries.equals(alone.queries)
    assert 0 < distance_moved(run) == pytest.approx(distance_moved(alone), rel=1e-3)
    assert [sim.Model(run).answer(*row[:2]) for row in rows[:5]] == [
        sim.Model(alone).answer(*row[:2]) for row in rows[:5]
    ]
    assert len(list((run.path / "strategy.shards").iterdir())) == 2


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (`weed`, from conda-forge) is not installed")
def test_a_sweep_takes_a_private_model_to_both_and_its_results_to_a_bucket(machines, models):
    head, worker, token = machines.head, machines.worker, f"hf_{secrets.token_hex(17)}"
    shutil.copytree(models / "t5", head.folder / "model")
    services, hub, uri = start_services(head, DISK / "model", token)
    (head.folder / "space.yaml").write_text("update.lr: {grid_search: [0.01, 0.02]}")
    variables = JOINED | client_variables(hub, DISK / "own-cache") | {"HF_TOKEN": token}
    settings = [
        *SHORT,
        *TINY,
        "model.name=lab/model",
        "eval.every=1",
        "sweep.checkpoint_minutes=0",
        "sweep.test=false",
    ]
    sweep = [BIN / "evolvesim", "sweep", "--out", uri]
    with services:
        output = head.run(*sweep, "--space", "space.yaml", *settings, "sweep.asha=false", **variables)
        again = head.run(*sweep, "--resume", **variables)
    assert "2 of 2 trials are already over" in again
    fetched = sim.load(head.folder / re.search(r"Results: /mnt/(.*)", again)[1])
    assert fetched.table["status"].tolist() == ["completed"] * 2
    assert len({run.summary["nodes"][0] for run in fetched.runs.values()}) == 2
    assert list(worker.folder.glob("own-cache/hub/models--lab--model/snapshots/*/model.safetensors"))
    files = [file for machine in (head, worker) for file in machine.folder.rglob("*") if file.is_file()]
    assert any(file.name.startswith("runtime_env") for file in files)
    assert token not in output + again
    assert [file for file in files if token.encode() in file.read_bytes()] == []
