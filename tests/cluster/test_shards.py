"""Checkpoints whose vectors each rank writes for itself."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from cluster.folders import Folder
from cluster.training.layout import Layout
from cluster.training.shards import ShardReader, ShardWriter
from sim.runtime.checkpoint_store import CheckpointStore
from tests.support.cluster import SHORT, TINY

LAYOUTS = st.tuples(st.sampled_from([2, 3]), st.integers(1, 5))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), LAYOUTS, LAYOUTS)
def test_any_layout_reads_what_any_other_wrote(tmp_path_factory, sizes, written, read):
    tensors = {f"tensor {number}": torch.rand(size) for number, size in enumerate(sizes)}
    folder, index = Folder(tmp_path_factory.mktemp("shards")), []

    def layouts(stage, ranks):
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        return [Layout(shapes, stage, rank, ranks, torch.device("cpu")) for rank in range(ranks)]

    for rank, layout in enumerate(layouts(*written)):
        with patch("cluster.training.collectives.rank", return_value=rank):
            writer = ShardWriter(folder, layout)
            writer.write("1", layout.scatter(tensors))
            index += writer.index()
    reader = ShardReader(folder, index)
    assert reader.is_whole()
    torch.testing.assert_close(dict(reader.tensors("1")), tensors, rtol=0, atol=0)
    for layout in layouts(*read):
        assert torch.equal(reader.shard("1", layout), layout.scatter(tensors))


@pytest.mark.filterwarnings("ignore:Some test sets")
@pytest.mark.parametrize(
    "harm",
    [lambda data: data[:-3] + b"rot", pytest.param(lambda data: data[:20], marks=pytest.mark.slow)],
    ids=["changed", "cut"],
)
def test_a_run_goes_back_past_a_damaged_shard(models, tmp_path, harm):
    given = [
        *SHORT,
        *TINY,
        f"model.name={models / 't5'}",
        "cluster.local=true",
        "stream.episodes=4",
        "checkpoint.every=1",
    ]
    given += ["strategy=l2"]
    calm, save = sim.simulate(settings=given, out=tmp_path / "calm"), CheckpointStore.save_if_due

    def stopping(store, episode, take):
        save(store, episode, take)
        if episode == 3:
            raise KeyboardInterrupt

    with patch.object(CheckpointStore, "save_if_due", stopping), pytest.raises(KeyboardInterrupt):
        sim.simulate(settings=given, out=tmp_path / "run")
    kept = sorted((tmp_path / "run/checkpoints").iterdir())
    assert [path.name for path in kept] == [
        f"episode-00000{n}.{end}" for n in (2, 3) for end in ("safetensors", "shards")
    ]
    shard = min(kept[-1].iterdir())
    shard.write_bytes(harm(shard.read_bytes()))
    with pytest.warns(
        UserWarning, match="has a shard that is damaged or missing. Going back to the one before"
    ):
        run = sim.simulate(out=tmp_path / "run", resume=True)
    for name in ("queries.jsonl", "model/model.safetensors", "strategy.shards/vector-1-rank-0.safetensors"):
        assert (run.path / name).read_bytes() == (calm.path / name).read_bytes()
