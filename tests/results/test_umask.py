"""Exported tensors get the permissions that any new file would. A checkpoint, with its texts, is private."""

import os
import stat

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cluster.training.snapshot import Snapshot
from sim.results.storage.fisher_file import Label, ModelIdentity, write_fisher
from sim.runtime.checkpoint_store import CheckpointStore
from sim.runtime.observer import Observer
from sim.runtime.versions.store import StoredVersion
from tests.support.tiny import export, task_of


def checkpoint(folder, models):
    saved = StoredVersion(Snapshot({}, {"weight": torch.ones(1)}))
    CheckpointStore(folder, 1, Observer()).save_if_due(1, lambda _: saved)


def shard(folder, models):
    def take(shards):
        save_file({"shard": torch.ones(1)}, shards.path / "vector")
        return StoredVersion(Snapshot({}, {}))

    CheckpointStore(folder, 1, Observer()).save_if_due(1, take)


def fisher(folder, models):
    model = ModelIdentity(name="t5", revision="", task="qa", lora=None)
    label = Label(samples=1, reduction="mean", label_smoothing=0, model=model, data_fingerprint="")
    write_fisher(folder / "fisher.safetensors", {"weight": np.ones(1)}, label)


def model(folder, models):
    export(task_of(models / "t5"), folder / "model")


@pytest.mark.parametrize("umask", [0o002, 0o027], ids=oct)
@pytest.mark.parametrize("write", [checkpoint, shard, fisher, model])
def test_exports_follow_the_umask_and_checkpoints_are_private(tmp_path, models, write, umask):
    before = os.umask(umask)
    try:
        write(tmp_path, models)
    finally:
        os.umask(before)
    assert len(list(tmp_path.rglob("*.safetensors*"))) == 1
    for path in tmp_path.rglob("*"):
        widest = 0o777 if path.is_dir() else 0o666
        if write in (checkpoint, shard) and path.name != "checkpoints":
            widest &= 0o700
        assert stat.S_IMODE(path.stat().st_mode) == widest & ~umask, path
