"""What several GPUs need, as far as it shows without any: the ranks' order, link and downloads."""

import json
from unittest.mock import patch

import pytest
import ray
import torch.distributed as dist

from cluster.errors import TrainingError
from cluster.handles import LocalHandle
from cluster.on_ray.connection import connect
from cluster.on_ray.placement import Placement, ResourceRequest, in_rank_order
from cluster.on_ray.ray_ranks import RayRank
from cluster.rank import Rank
from cluster.ranks import borrowed_weights, start_training, trained_weights
from tests.support.ranks import spec_of
from tests.support.scenarios import SCENARIOS


def test_a_nodes_ranks_follow_one_another_in_the_order_of_its_gpus():
    assert in_rank_order(["b", "a", "b", "a", "b"], ["10", "1", "9", "0", "2"]) == [4, 2, 0, 3, 1]
    assert in_rank_order(["b", "a", "b"], ["", "", ""]) == [0, 2, 1]


@pytest.mark.slow
def test_on_ray_the_server_shares_the_first_ranks_gpu(monkeypatch):
    class Actor:
        def gpus(self):
            return ray.get_gpu_ids()

    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 3, "GPU": 3}))
    with connect():
        placement = Placement(ResourceRequest(workers=3, threads=1, on_gpu=True, wait_seconds=60), "test")
        actors = [placement.start_server(Actor), *(placement.start_rank(Actor, rank) for rank in range(3))]
        found = ray.get([actor.gpus.remote() for actor in actors])
    assert [int(gpu) for (gpu,) in found] == [0, 0, 1, 2]


def test_an_all_gather_that_mixes_the_ranks_up_is_an_error():
    def swapping(gathered, own):
        gathered[0].fill_(1)
        gathered[1].fill_(0)

    with patch.object(dist, "all_gather", swapping), pytest.raises(TrainingError, match=r"gave \[1, 0\]"):
        RayRank(rank=0, world_size=2, threads=1, on_gpu=False)._check_group()


def test_every_node_has_the_model_before_any_rank_waits_for_another(one_rank, task):
    ranks = LocalHandle(Rank(1, on_gpu=False))
    with patch.object(ranks, "submit", wraps=ranks.submit) as submit:
        start_training(ranks, spec_of(SCENARIOS["finetune"], task, workers=2))
    assert [call.args[0] for call in submit.call_args_list] == [Rank.download, Rank.start]


def test_weights_that_cannot_be_borrowed_are_sent(one_rank, task):
    ranks = LocalHandle(Rank(1, on_gpu=False))
    start_training(ranks, spec_of(SCENARIOS["finetune"], task))
    wanted = {name: array.tolist() for name, array in trained_weights(ranks)}
    assert {name: tensor.tolist() for name, tensor in borrowed_weights(ranks)} == wanted
    with patch.object(Rank, "_lend", side_effect=RuntimeError("CUDA error: invalid resource handle")):
        assert {name: array.tolist() for name, array in borrowed_weights(ranks)} == wanted
