"""The parity tests again, on a GPU and NCCL."""

import pytest
import ray
import torch

from cluster.config import ClusterConfig
from cluster.on_ray.connection import connect
from cluster.on_ray.placement import Placement, fit
from cluster.on_ray.ray_ranks import ray_ranks
from cluster.rank import Rank
from cluster.ranks import start_training, trained_weights
from tests.support import scenarios
from tests.support.parity import allowed, distance, expected
from tests.support.ranks import spec_of
from tests.support.scenarios import SCENARIOS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not torch.cuda.is_available(), reason="There is no GPU, so the GPU path stays untested."
    ),
    pytest.mark.xdist_group("gpu"),
]


@pytest.fixture(scope="module")
def ranks():
    with connect():
        workers = min(2, int(ray.cluster_resources()["GPU"]))
        placement = Placement(fit(ClusterConfig(device="gpu", workers=workers))[0], "test")
        yield ray_ranks(placement)
        placement.release()


def trained(ranks, scenario, task, stage, **cluster):
    facts = start_training(ranks, spec_of(scenario, task, stage, **cluster))
    assert (facts.device, facts.precision) == ("cuda", task.config.model.precision)
    for episode in scenarios.episodes(task):
        ranks.call(Rank.update, episode)
    return {name: torch.tensor(array) for name, array in trained_weights(ranks)}


@pytest.mark.parametrize("saving", [False, True], ids=["plain", "offload and checkpointing"])
@pytest.mark.parametrize(
    ("name", "stage"), [(name, stage) for name in SCENARIOS for stage in SCENARIOS[name].stages]
)
def test_parity(ranks, models, name, stage, saving):
    scenario, cluster = SCENARIOS[name], {"offload_optimizer": saving, "activation_checkpointing": saving}
    weights = trained(ranks, scenario, scenario.task(models), stage, **cluster)
    assert distance(weights, expected(models, name)) <= allowed(models, name)


def test_bf16_goes_the_same_way(ranks, models):
    name = "bart, summed and smoothed"
    task = SCENARIOS[name].task(models, precision="bf16")
    assert distance(trained(ranks, SCENARIOS[name], task, 2), expected(models, name)) <= 300 * allowed(
        models, name
    )


@pytest.mark.parametrize("stage", [2, 3])
def test_another_process_borrows_the_weights_on_the_gpu(ranks, models, stage):
    scenario = SCENARIOS["finetune"]
    wanted = trained(ranks, scenario, scenario.task(models), stage)
    lent = {name: borrow() for name, borrow in ranks.call(Rank.lend_weights, 0).items()}
    assert all(tensor.is_cuda for tensor in lent.values())
    torch.testing.assert_close({name: tensor.cpu() for name, tensor in lent.items()}, wanted, rtol=0, atol=0)
