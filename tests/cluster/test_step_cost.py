"""A step costs at most twice what a plain loop's does, beyond the model's own passes."""

import pytest
import torch

from benchmarks.gpu import counts
from benchmarks.gpu.large_model import random_rows, write_llama
from cluster.training.engine import Engine
from tests.support import scenarios
from tests.support.ranks import trainer_of, weights_of
from tests.support.reference import trainable
from tests.support.scenarios import SCENARIOS

pytestmark = pytest.mark.usefixtures("one_rank")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """It has as many tensors as the GPU's benchmark, and they are small."""
    return write_llama("tiny", tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_operators_syncs_and_bytes(llama, precision):
    given = llama, random_rows(1), precision
    ours, plain = counts.of_evolvesim(*given), counts.of_plain_loop(*given)
    assert 9 < plain.passes < 11 and plain.syncs == 1
    assert ours.operators <= 2 * plain.operators
    assert ours.syncs <= 2 * plain.syncs
    assert ours.passes <= 1.6 * plain.passes


def test_the_counts_see_what_zero_does_within_a_backward_pass(llama):
    assert counts.of_evolvesim(llama, random_rows(1), "bf16", zero_stage=1).operators > 165


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_bf16_computes_with_rounded_weights_and_keeps_exact_ones(models, stage):
    task = SCENARIOS["decoder-only"].task(models, precision="bf16")
    trainer = trainer_of(SCENARIOS["finetune"], task, stage)
    assert {weights.dtype for weights in trainer.learner.model.parameters()} == {torch.bfloat16}
    torch.testing.assert_close(weights_of(trainer), trainable(task.pretrained.load_model()), rtol=0, atol=0)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_many_passes_in_bf16_are_added_up_in_fp32(models, stage):
    task = SCENARIOS["decoder-only"].task(models, precision="bf16")
    learner = trainer_of(SCENARIOS["finetune"], task, stage).learner
    row = scenarios.upstream(task)[:1]
    one = learner.fisher(row)
    assert (learner.fisher(row * 37) - one).norm() < 1e-5 * one.norm()


def test_bf16_trains_a_model_whose_positions_are_an_fp32_buffer():
    model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 1))
    engine = Engine(model, torch.bfloat16, zero_stage=2, on_gpu=False)
    gradient = engine.gradient([lambda: model(torch.arange(4.0)).sum()])
    assert engine.layout.whole(gradient, "1.bias").tolist() == [1.0]


def test_a_step_leaves_a_strategys_own_gradient_as_it_was(task):
    learner = trainer_of(SCENARIOS["finetune"], task).learner
    gradient = learner.gradient(scenarios.upstream(task)) * 1e6  # So that it is clipped.
    norm = gradient.norm()
    learner.step(gradient)
    assert gradient.norm() == norm
