"""The version store, and where a run's trainer lives."""

import shutil

import pytest
import torch

import sim
from cluster.training.snapshot import DamagedError, Snapshot
from sim.runtime.actors import LocalActors
from sim.runtime.checkpoint_store import CheckpointStore
from sim.runtime.observer import Observer
from sim.runtime.versions.store import Lineage, StoredVersion, VersionStore
from tests.support import facts
from tests.support.command import ROOT
from tests.support.service import service

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VERSION = StoredVersion(
    Snapshot({"parts": {}}, {"1": torch.arange(9.0)}), Lineage(3, 1, [4, 7]), progress=[2]
)


def test_a_version_comes_back_as_it_was_saved_or_not_at_all(tmp_path):
    store = VersionStore(tmp_path)
    assert store.save("first", lambda shards: VERSION)
    assert not store.save("second", lambda shards: None)
    assert store.names() == ["first"]
    loaded = store.load("first")
    assert loaded.trainer.equals(VERSION.trainer)
    assert (loaded.lineage, loaded.progress) == (VERSION.lineage, [2])

    content = store.file("first").read_bytes()
    for damaged in (content[:-1] + b"!", content[:-1], b""):
        store.file("first").write_bytes(damaged)
        with pytest.raises(DamagedError):
            store.load("first")


@pytest.mark.parametrize("name", ["format-1/unfinished", "format-2/sharded", "format-3/unfinished"])
def test_a_trials_checkpoint_of_an_earlier_format_is_found(name, tmp_path):
    trial = shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path / "trial")
    for path in list((trial / "checkpoints").iterdir()):
        path.rename(trial / ("checkpoint-000003.shards" if path.is_dir() else "checkpoint.safetensors"))
    (trial / "checkpoints").rmdir()
    checkpoint = CheckpointStore(trial, None, Observer()).latest()
    assert checkpoint.progress.episode == 3
    assert dict(checkpoint.trainer.weights())


def test_a_memory_runs_and_serves_without_ranks_and_its_versions_name_their_feedback(
    models, tmp_path, monkeypatch
):
    monkeypatch.setattr(LocalActors, "_start_ranks", lambda _: pytest.fail("ranks were started"))
    settings = facts.write_scenario(tmp_path, models / "t5") | {"strategy": "memory", "stream.episodes": 2}
    run = sim.simulate(None, settings, out=tmp_path / "run")
    last = run.events.query("event == 'release'").iloc[-1]
    assert VersionStore(run.path).load("strategy").lineage == Lineage(2, 1, last["learned"])

    with service(tmp_path / "server", run.path) as caller:
        for question in ("who is ada", "where is bob", "what is cake"):
            caller.feedback(caller.ask(question), answer=question[::-1])
            if caller.settle() == 2:
                caller.restore(1)
        assert (caller.ask("who is ada").text, caller.ask("what is cake").text) == (
            "ada si ohw",
            "ekac si tahw",
        )
    store = VersionStore(tmp_path / "server/versions", "memory")
    assert [store.load(name).lineage for name in store.names()] == [
        Lineage(0, None, []),
        Lineage(1, 0, [0]),
        Lineage(2, 1, [1]),
        Lineage(3, 1, [2]),
    ]


@pytest.mark.slow
def test_on_ray_a_memory_is_updated_in_the_servers_process_and_answers_as_in_one_process(models, tmp_path):
    settings = facts.write_scenario(tmp_path, models / "t5") | {"strategy": "memory", "stream.episodes": 3}
    local = sim.simulate(None, settings, out=tmp_path / "local")
    on_ray = sim.simulate(None, settings | {"cluster.local": False}, out=tmp_path / "ray")
    assert on_ray.queries.equals(local.queries) and on_ray.held_out.equals(local.held_out)
    assert on_ray.summary["updates"]["released"] == 3
