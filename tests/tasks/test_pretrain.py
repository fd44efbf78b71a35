"""`evolvesim pretrain`, in one process."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from cluster.training.snapshot import Snapshot
from sim import InputError
from sim.resolve.load import load_config
from sim.runtime.observer import Observer
from sim.workflows.pretrain import pretrain
from tests.support.tickets import write_scenario


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    settings = write_scenario(tmp_path_factory.mktemp("tickets")) | {"pretrain.schedule": "constant"}

    def run(out, steps, resume=False, **changes):
        config = load_config(
            "demo", settings | {"pretrain.max_steps": steps, "pretrain.checkpoint_every": 2} | changes
        )
        return load_file(pretrain(config, out, resume, Observer()) / "model.safetensors")

    return run


def as_in_format_3(file):
    """A checkpoint was a folder, with its tree and its tensors beside the shards."""
    snapshot = Snapshot.read(file)
    del snapshot.tree["head"]
    folder = snapshot.folder.path.rename(file.with_suffix(""))
    (folder / "state.json").write_text(json.dumps({"format": 2, "state": snapshot.tree}))
    save_file(snapshot.tensors, folder / "state.safetensors")
    file.unlink()


@pytest.mark.parametrize("is_old", [False, True])
def test_a_resumed_pretraining_makes_the_same_model(train, tmp_path, is_old):
    whole, part = train(tmp_path / "whole", 6), train(tmp_path / "resumed", 3)
    if is_old:
        as_in_format_3(tmp_path / "resumed/checkpoints/step-3.safetensors")
    resumed = train(tmp_path / "resumed", 6, resume=True)
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert not torch.equal(part["classifier.weight"], whole["classifier.weight"])
    assert list(json.loads((tmp_path / "resumed/pretrain.json").read_text())["losses"]) == list("02346")
    assert {path.stem for path in (tmp_path / "resumed/checkpoints").iterdir()} == {"step-6"}


def test_it_is_not_resumed_with_fewer_steps_or_from_a_damaged_checkpoint(train, tmp_path):
    train(tmp_path / "f0", 2)
    with pytest.raises(InputError, match="taken 2 steps"):
        train(tmp_path / "f0", 1, resume=True)
    next((tmp_path / "f0/checkpoints/step-2.shards").iterdir()).write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        train(tmp_path / "f0", 4, resume=True)
