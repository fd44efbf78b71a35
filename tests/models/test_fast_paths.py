"""Each way in which a model saves work gives what the plain way gives."""

from unittest.mock import patch

import pytest
import torch

from strategies import Episode, Example
from tests.support import reference
from tests.support.ranks import train, trainer_of
from tests.support.scenarios import ADAMW, SCENARIOS, Scenario
from tests.support.tiny import examples, task_of


@pytest.mark.parametrize("train_embeddings", [True, False], ids=["eager", "fused"])
def test_packed_t5_is_transformers_own_beyond_its_farthest_bucket(models, train_embeddings):
    task = task_of(models / "t5", train_embeddings=train_embeddings)
    torch.manual_seed(0)
    rows = [
        Example(*(tuple(torch.randint(2, 50, [size]).tolist()) for size in sizes), ())
        for sizes in [(300, 2), (1, 1), (17, 140), (17, 3)]
    ]
    packed, plain = task.pretrained.load_model(), reference.load(task)
    loss = torch.cat([output.token_losses for output in task.outputs(packed, rows, 0.0)]).mean()
    wanted = reference.gradients(plain, reference.loss(plain, rows, ADAMW))
    for found, exact in zip(reference.gradients(packed, loss), wanted, strict=True):
        torch.testing.assert_close(found.double(), exact, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_greedy_answers_are_those_of_generate_and_finished_rows_leave(one_rank, models, name):
    task = task_of(models / name)
    rows = examples(task, "upstream", 6)
    trainer = trainer_of(Scenario("finetune", ADAMW.model_copy(update={"lr": 0.02, "epochs": 30})), task)
    trainer.update(Episode(1, rows, []))
    model, sizes = trainer.learner.engine.model.eval(), []
    wanted = [
        task.pretrained.decode(model.generate(torch.tensor([row.inputs]))[0, 1:].tolist()) for row in rows
    ]
    model.lm_head.register_forward_hook(lambda _, __, logits: sizes.append(len(logits)))
    assert task.predict(model, [row.inputs for row in rows]) == wanted
    assert sizes[0] == 6 > sizes[-1]


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "chat"])
def test_frozen_embeddings_stay_and_the_rest_moves(one_rank, models, name):
    task = task_of(models / name, train_embeddings=False)
    first, last = (
        task.pretrained.load_model().state_dict(),
        train(SCENARIOS["er"], task).learner.engine.model.state_dict(),
    )
    stayed = {key for key in first if torch.equal(first[key], last[key])}
    signs = (
        "shared",
        "embed_tokens",
        "embed_positions",
        "relative_attention",
        "wte",
        "wpe",
        "lm_head",
        "logits",
    )
    assert stayed == {key for key in first if any(sign in key for sign in signs)}


@pytest.mark.parametrize("name", ["er+ip_reg", "bart, summed and smoothed", "decoder-only", "dialogue"])
def test_bf16_is_near_fp32_and_not_equal(one_rank, models, name):
    scenario, found = SCENARIOS[name], {}
    for precision in ("fp32", "bf16"):
        task = scenario.task(models, precision=precision)
        learner, rows = trainer_of(scenario, task).learner, examples(task, "evolving", 4)
        found[precision] = learner.gradient(rows)
        assert len(learner.correct(rows)) == 4
        assert learner.hessian_product(rows, found[precision]).norm() > 0
    assert 1e-4 < (found["bf16"] - found["fp32"]).norm() / found["fp32"].norm() < 0.2


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_follows_the_hardware(models, native, precision):
    with patch("sim.models.pretrained.has_fast_bf16", return_value=native):
        assert task_of(models / "t5", precision="auto").pretrained.precision("cpu") == precision


@pytest.mark.parametrize("name", ["t5", "chat"])
def test_short_rows_are_not_padded_to_a_long_one_beyond_the_budget(one_rank, models, name):
    task = task_of(models / name)
    learner = trainer_of(SCENARIOS["er"], task, serve_tokens=200).learner
    rows = [Example((5,) * length, (5,), ("a",)) for length in [90, *[2] * 20]]
    with patch.object(task, "correct", wraps=task.correct) as correct:
        assert len(learner.correct(rows)) == 21
    groups = [call.args[1] for call in correct.call_args_list]
    assert max(len(group) * max(map(task.pretrained.length, group)) for group in groups) <= 200
