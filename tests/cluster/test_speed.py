"""Each way to save work gives what the plain way gives."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode
from transformers import GPT2Config, GPT2LMHeadModel, T5Config, T5ForConditionalGeneration

from benchmarks.cost_model import T5_SMALL, Shape
from cluster import arithmetic
from cluster.passes import MOST_PADDING, deal
from strategies import Episode, Example
from tests.support import reference, scenarios
from tests.support.parity import allowed, distance, expected
from tests.support.ranks import train, trainer_of, weights_of
from tests.support.scenarios import ADAMW, SCENARIOS, Scenario
from tests.support.tiny import examples, task_of


@pytest.fixture
def onednn():
    """For products of any size. It yields the calls that reached oneDNN."""
    with (
        patch.object(arithmetic, "LEAST_PRODUCT", 1),
        patch.object(arithmetic, "_onednn_mm", wraps=arithmetic._onednn_mm) as calls,
    ):
        yield calls


@pytest.mark.parametrize("name", ["mir+ip_reg+l2", "ip_reg by sgd", "bart, summed and smoothed", "dialogue"])
def test_onednn_trains_as_the_reference_does(one_rank, models, onednn, name):
    with arithmetic.using_backend("onednn"):
        trainer = train(SCENARIOS[name], SCENARIOS[name].task(models))
    assert onednn.called
    assert distance(weights_of(trainer), expected(models, name)) <= allowed(models, name)


def test_onednn_takes_any_strides_and_can_be_left(onednn):
    torch.manual_seed(0)
    square, bias = torch.randn(9, 9), torch.randn(9)
    views = [square, square.T, torch.randn(9, 18)[:, ::2], bias.expand(9, 9), torch.ones(()).expand(9, 9)]
    with arithmetic.using_backend("onednn"):
        for left, right in product(views, views):
            exact = left.double() @ right.double()
            torch.testing.assert_close(left @ right, exact.float())
            torch.testing.assert_close(torch.addmm(bias, left, right), (bias + exact).float())
    assert onednn.call_count == 2 * len(views) ** 2
    onednn.reset_mock()
    square @ square
    assert not onednn.called


def test_onednn_is_for_the_calling_thread_alone(onednn):
    square = torch.ones(9, 9)
    with ThreadPoolExecutor(1) as other, arithmetic.using_backend("onednn"):
        assert other.submit(torch.mm, square, square).result().equal(9 * square)
        assert other.submit(torch.addmm, square, square, square).result().equal(10 * square)
        assert not onednn.called
        square @ square
        assert onednn.call_count == 1


def test_onednn_lasts_until_its_outermost_block_ends_however_that_ends(onednn):
    square = torch.ones(9, 9)
    with pytest.raises(KeyError), arithmetic.using_backend("onednn"):
        with arithmetic.using_backend("onednn"):
            square @ square
        square @ square
        raise KeyError
    square @ square
    assert onednn.call_count == 2


@pytest.mark.parametrize(("rate", "chosen"), [(300.0, "onednn"), (110.0, "torch")])
def test_the_back_end_is_measured_once(tmp_path, monkeypatch, rate, chosen):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with patch.object(arithmetic, "product_rates", return_value={"torch": 100.0, "onednn": rate}) as measure:
        assert [arithmetic.chosen_backend("auto", on_gpu=False) for _ in range(2)] == [chosen] * 2
        assert arithmetic.chosen_backend("torch", on_gpu=False) == "torch"
    assert measure.call_count == 1
    assert arithmetic.cpu_name() in next(iter(json.loads((tmp_path / "evolvesim/matmul.json").read_text())))


@pytest.mark.parametrize("in_the_way", ["evolvesim", "evolvesim/matmul.json"])
def test_the_back_end_is_measured_if_its_cache_is_unusable(tmp_path, monkeypatch, in_the_way):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / in_the_way).parent.mkdir(exist_ok=True)
    (tmp_path / in_the_way).touch()
    with patch.object(arithmetic, "product_rates", return_value={"torch": 100.0, "onednn": 300.0}):
        assert arithmetic.chosen_backend("auto", on_gpu=False) == "onednn"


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
    for own, exact in zip(reference.gradients(packed, loss), wanted, strict=True):
        torch.testing.assert_close(own.double(), exact, rtol=1e-3, atol=1e-5)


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
    assert task.pretrained.generate(model, [row.inputs for row in rows]) == wanted
    assert sizes[0] == 6 > sizes[-1]


@pytest.mark.parametrize(
    ("name", "stage"), [("er+ip_reg", 2), ("er+ip_optim", 3), ("t5 with lora", 2), ("dialogue", 3)]
)
def test_checkpointing_and_offload_change_nothing(one_rank, models, name, stage):
    scenario = SCENARIOS[name]
    trainer = train(
        scenario, scenario.task(models), stage, activation_checkpointing=True, offload_optimizer=True
    )
    assert distance(weights_of(trainer), expected(models, name)) <= allowed(models, name)


def test_checkpointing_keeps_less_and_repeats_the_dropout(one_rank, models):
    task, found = task_of(models / "t5", dropout=0.3), {}
    for on in (False, True):
        learner, kept = trainer_of(SCENARIOS["finetune"], task, activation_checkpointing=on).learner, []

        def keep(tensor, kept=kept):
            kept.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            found[on] = learner.gradient(scenarios.upstream(task))._shard, sum(kept)
    torch.testing.assert_close(found[True][0], found[False][0])
    assert found[True][1] < found[False][1] / 2


def test_until_fixed_trains_on_what_is_still_wrong_and_then_stops(one_rank, task):
    update = ADAMW.model_copy(update={"lr": 0.02, "epochs": 200, "batch_size": 8, "until_fixed": True})
    trainer, rows = trainer_of(Scenario("finetune", update), task), examples(task, "evolving", 5)
    learner, seen = trainer.learner, []

    def gradient(batch, plain=learner.gradient):
        seen.append(learner.correct(batch))
        return plain(batch)

    with patch.object(learner, "gradient", gradient):
        assert 1 < trainer.update(Episode(1, rows, [])).steps < 200
    assert len(seen[0]) == 5 > len(seen[-1])
    assert not any(right for batch in seen[1:] for right in batch)


def test_until_fixed_keeps_the_rows_that_were_never_errors(one_rank, task):
    update = ADAMW.model_copy(update={"lr": 0.02, "epochs": 200, "batch_size": 99, "until_fixed": True})
    trainer, errors = trainer_of(Scenario("offline", update), task), examples(task, "evolving", 5)
    trainer.start()
    with patch.object(trainer.learner, "gradient", wraps=trainer.learner.gradient) as gradient:
        trainer.update(Episode(1, errors, []))
    first, *_, last = (set(call.args[0]) for call in gradient.call_args_list)
    assert last - set(errors) == first - set(errors) != set()
    assert len(last) < len(first)
    assert gradient.call_count < 200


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


@pytest.mark.parametrize(
    ("name", "features", "is_fast"),
    [
        ("Intel Xeon", ["avx512_bf16"], False),
        ("Intel Xeon", ["avx512_bf16", "amx_bf16"], True),
        ("AMD EPYC", ["avx512_bf16"], True),
        ("AMD EPYC", ["avx2"], False),
    ],
)
def test_an_intel_cpu_needs_amx_for_bf16(name, features, is_fast):
    with patch("torch.cpu.get_capabilities", return_value={"cpu_name": name} | dict.fromkeys(features, True)):
        assert arithmetic.has_fast_bf16.__wrapped__("cpu") == is_fast


@given(st.lists(st.integers(1, 600), max_size=30), st.integers(0, 2000), st.booleans(), st.integers(1, 4))
def test_passes_hold_each_row_once_within_the_budget(lengths, tokens, pads, world_size):
    dealt = [deal(lengths, tokens, pads, rank, world_size) for rank in range(world_size)]
    assert len(set(map(len, dealt))) == 1
    groups = [[lengths[index] for index in group] for own in dealt for group in own if len(group) > 1]
    assert sorted(index for own in dealt for group in own for index in group) == list(range(len(lengths)))
    assert all((max(group) * len(group) if pads else sum(group)) <= tokens for group in groups)
    assert not pads or all(max(group) * len(group) - sum(group) <= MOST_PADDING for group in groups)


def test_the_cost_model_counts_what_torch_counts():
    with torch.device("meta"):
        t5 = T5ForConditionalGeneration(T5Config(decoder_start_token_id=0, attn_implementation="eager"))
    gpt2 = GPT2LMHeadModel(GPT2Config(n_embd=32, n_layer=2, n_head=2, attn_implementation="eager"))
    with FlopCounterMode(display=False) as counter:
        ids = torch.ones(1, 300, dtype=torch.long, device="meta")
        t5(input_ids=ids, decoder_input_ids=ids[:, :6], use_cache=False)
    assert counter.get_total_flops() == T5_SMALL.forward_flops(300, 6)
    assert t5.num_parameters() == pytest.approx(T5_SMALL.weights, rel=1e-3)
    with FlopCounterMode(display=False) as counter:
        gpt2(torch.ones(1, 36, dtype=torch.long), logits_to_keep=6)
    assert counter.get_total_flops() == Shape(32, 128, 0, 2, 2, 50257).forward_flops(30, 6)
