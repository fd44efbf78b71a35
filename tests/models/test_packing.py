"""Packed rows give what transformers gives for one row at a time, in every family that is packed."""

from copy import deepcopy
from random import Random

import pytest
import torch
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from sim.config.schema import ModelConfig
from sim.models import causal_batches, first_tokens, kv_cache, packing, row_attention
from sim.models.base import Prompt, Request
from sim.models.causal import PACKED_FAMILIES, CausalGenerator
from sim.models.classifier import Classifier
from sim.models.packing import Packed
from sim.models.pretrained import ModelFiles
from strategies import Example
from tests.support.families import ALTERNATING, DENSE, EXPERTS
from tests.support.tiny import byte_tokenizer

UNGROUPED = {key: size for key, size in DENSE.items() if key not in ("head_dim", "num_key_value_heads")}
SHAPES = {
    "gemma3_text": ALTERNATING,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": UNGROUPED,
    "mistral": DENSE | {"sliding_window": 7},
    "mixtral": DENSE | {"num_local_experts": 4, "sliding_window": 7},
    "phi3": DENSE | {"sliding_window": 7},
    "qwen2": ALTERNATING | {"use_sliding_window": True},
    "qwen3": ALTERNATING | {"use_sliding_window": True},
    "qwen3_moe": DENSE | EXPERTS | {"num_experts": 4, "use_sliding_window": True, "sliding_window": 7},
    "smollm3": ALTERNATING | {"use_sliding_window": True},
    "distilbert": {"dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 2, "initializer_range": 0.1},
} | dict.fromkeys(("bert", "camembert", "electra", "roberta", "xlm-roberta"), UNGROUPED)
VOCABULARY = 40
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def tokenizer():
    own = byte_tokenizer("<pad>")
    own.pad_token, own.chat_template = "<pad>", None
    return own


@pytest.fixture(params=[8, 999], ids=["fused", "unfused"])
def either_attention(request, monkeypatch):
    monkeypatch.setattr(row_attention, "SHORT_ROW", request.param)
    monkeypatch.setattr(row_attention, "ATTENTION_PADDING", {"cpu": 10})


def files_of(family, tokenizer, **settings):
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 0}
    architecture = AutoConfig.for_model(family, **SHAPES.get(family, DENSE) | tokens | settings)
    return ModelFiles(ModelConfig(name="tiny", max_answer_tokens=12), tokenizer, architecture, "tiny", "0")


def twins(pretrained, model_class):
    """Return a model as we prepare it, and the same as transformers has it."""
    torch.manual_seed(0)
    model = model_class.from_config(deepcopy(pretrained.architecture)).eval()
    plain = deepcopy(model)
    plain.set_attn_implementation("eager")
    pretrained.prepare(model)
    return model, plain


def is_over(ids):
    """A rule by which a random model's answers end at many lengths."""
    return Random(str(ids)).random() < 0.15


@pytest.fixture
def generator_of(tokenizer, monkeypatch):
    monkeypatch.setattr("sim.models.generator.stored_settings", lambda *_: None)
    monkeypatch.setattr(CausalGenerator, "stops", frozenset([0]))
    monkeypatch.setattr(CausalGenerator, "_is_over", lambda _, ids: is_over(ids))
    return lambda family, **settings: CausalGenerator(files_of(family, tokenizer, **settings))


def random_rows(rng, count):
    """Rows of which many begin as an earlier one does, or repeat it, or are a part of it."""
    rows = [tuple(rng.choices(range(2, VOCABULARY), k=24))]
    while len(rows) < count:
        known = rng.choice(rows)[: rng.choice([0, 1, 5, 12, 99])]
        rows.append((*known, *rng.choices(range(2, VOCABULARY), k=rng.choice([0, 1, 3, 9]) or not known)))
    return rows


def assert_same_gradient(model, loss, plain, plain_loss):
    found, wanted = (
        torch.cat([each.flatten() for each in torch.autograd.grad(value, own, materialize_grads=True)])
        for value, own in ((loss, list(model.parameters())), (plain_loss, list(plain.parameters())))
    )
    assert (found - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("seed", range(20))
def test_each_row_can_be_read_back_and_no_beginning_is_there_twice(seed):
    rows = random_rows(Random(seed), 9)
    packed = Packed(rows, is_causal=True, device=CPU, shares=True)
    for row, places in zip(rows, packed.places, strict=True):
        assert [(packed.positions[place], packed.tokens[place]) for place in places] == list(enumerate(row))
    beginnings = {row[:end] for row in rows for end in range(1, len(row) + 1)}
    assert 0 <= len(packed.tokens) - len(beginnings) < packing.ROUND_TOKENS["cpu"]


@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_a_decoder_has_the_logits_features_and_gradient_of_each_row(generator_of, either_attention, family):
    generator, rng = generator_of(family), Random(family)
    model, plain = twins(generator, AutoModelForCausalLM)
    rows = [Example(ids, (3, 4, 5)[: rng.randint(1, 3)], ()) for ids in random_rows(rng, 8)]
    outputs, losses = generator.outputs(model, rows, 0.0), []
    assert generator.packs(model)
    for row, output in zip(rows, outputs, strict=True):
        own = plain(torch.tensor([row.inputs + row.targets]), output_hidden_states=True)
        logits, states = own.logits[0, len(row.inputs) - 1 : -1], own.hidden_states[-1][0, : len(row.inputs)]
        wanted = logits, torch.cat([states.mean(0), states[-1]])
        torch.testing.assert_close((output.logits, output.features), wanted, rtol=1e-4, atol=1e-4)
        losses.append(cross_entropy(logits, torch.tensor(row.targets), reduction="sum"))
    assert_same_gradient(model, sum(output.token_losses.sum() for output in outputs), plain, sum(losses))


@pytest.mark.parametrize("family", PACKED_FAMILIES)
@torch.no_grad()
def test_decoding_has_the_logits_of_a_whole_pass_and_finished_rows_leave(generator_of, monkeypatch, family):
    monkeypatch.setattr(causal_batches, "PASS_TOKENS", 60)
    monkeypatch.setattr(causal_batches, "GUESSES", 0)
    monkeypatch.setattr(kv_cache, "SPARE_TOKENS", 3)
    generator, prompts = generator_of(family, tie_word_embeddings=False), random_rows(Random(0), 12)
    (model, plain), steps = twins(generator, AutoModelForCausalLM), []
    model.get_output_embeddings().register_forward_hook(lambda _, __, logits: steps.append(logits[0]))
    answers = generator.decode_tokens(model, generator.prefill(model, prompts))
    found = torch.cat(steps)
    assert len(found) == sum(map(len, answers)) and len(set(map(len, answers))) > 2
    for prompt, answer in zip(prompts, answers, strict=True):
        logits = plain(torch.tensor([[*prompt, *answer]])).logits[0, len(prompt) - 1 : -1]
        assert logits.argmax(1).tolist() == answer
        assert (logits[:, None] - found).abs().amax(2).amin(1).max() < 1e-4
        assert len(answer) == next((end for end in range(1, 12) if is_over(answer[:end])), 12)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemma2", {}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "own.Model"}}),
        ("llama", {"is_causal": False}),
        ("llama", {"sliding_window": 7}),
        ("llama", {"chunk_size_feed_forward": 4}),
        ("smollm3", {"use_sliding_window": False}),
        ("mixtral", {"output_router_logits": True}),
        ("gemma3_text", {"use_bidirectional_attention": True}),
    ],
)
def test_a_model_that_attends_otherwise_is_padded(generator_of, family, settings):
    assert generator_of(family, **settings).most_padding("cpu")


def test_bf16_keeps_the_digits_of_large_scores():
    torch.manual_seed(0)
    states = torch.randn(3, 16, 2, 8).bfloat16()
    states[:2, :, :, 0] = 64  # As a large bias makes them, in Qwen2's queries and keys.
    with torch.autocast("cpu", torch.bfloat16):
        found = Packed([range(16)], is_causal=True, device=CPU).attend(
            None, *states, window=None, dropout=0.0, scale=None
        )
    wanted = scaled_dot_product_attention(*states.double().transpose(1, 2), is_causal=True).transpose(0, 1)
    assert (found - wanted).norm() < 0.01 * wanted.norm()


def test_two_copies_of_a_row_get_dropout_masks_of_their_own(generator_of):
    generator = generator_of("gpt2")
    model, _ = twins(generator, AutoModelForCausalLM)
    first, second = generator.outputs(model.train(), [Example((7, 8, 9), (3,), ())] * 2, 0.0)
    assert not torch.allclose(first.logits, second.logits)


@torch.no_grad()
def test_an_edit_of_one_row_leaves_another_that_begins_alike(generator_of):
    generator = generator_of("llama")
    model, _ = twins(generator, AutoModelForCausalLM)
    rows = [Example((7, 8, 9, last), (3, 4), ()) for last in (10, 11)]

    def logits(own, applies):
        with generator.editing(model, 0.5, lambda _, out: (torch.ones_like(out), torch.tensor(applies))):
            return [output.logits for output in generator.outputs(model, own, 0.0)]

    edited, other = logits(rows, [True, False])
    torch.testing.assert_close([edited, other], [*logits(rows[:1], [True]), *logits(rows[1:], [False])])
    assert not torch.allclose(edited, logits(rows[:1], [False])[0])


@pytest.mark.parametrize("with_features", [False, True])
@pytest.mark.parametrize("family", first_tokens.FAMILIES)
def test_an_encoder_has_the_logits_features_and_gradient_of_each_row(
    tokenizer, either_attention, family, with_features
):
    classifier = Classifier(files_of(family, tokenizer, num_labels=3), rows=3, is_bare=False)
    model, plain = twins(classifier, AutoModelForSequenceClassification)
    rows = random_rows(Random(family), 8)
    logits, features = classifier.classify(model, rows, with_features)
    alone = [plain(torch.tensor([row]), output_hidden_states=True) for row in rows]
    wanted = torch.cat([own.logits for own in alone])
    means = torch.cat([torch.cat(own.hidden_states[1:], dim=2).mean(1) for own in alone])
    assert classifier.packs(model)
    torch.testing.assert_close((logits, features), (wanted, means if with_features else means[:, :0]))
    assert_same_gradient(model, logits.logsumexp(1).sum(), plain, wanted.logsumexp(1).sum())


def test_an_encoder_can_recompute_its_activations(tokenizer):
    quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    classifier = Classifier(files_of("bert", tokenizer, **quiet), rows=2, is_bare=False)
    model, plain = twins(classifier, AutoModelForSequenceClassification)
    classifier.recompute_activations(model)
    rows = random_rows(Random(0), 6)
    # Two passes before one backward pass, so that each must be recomputed with its own rows.
    loss = sum(classifier.classify(model.train(), own)[0].sum() for own in (rows[:2], rows[2:]))
    assert_same_gradient(model, loss, plain, sum(plain(torch.tensor([row])).logits.sum() for row in rows))


@pytest.mark.parametrize(("family", "seed"), [("llama", 0), ("llama", 1), ("gemma3_text", 2), ("gpt2", 3)])
@torch.no_grad()
def test_rows_that_join_between_tokens_write_what_they_would_alone(generator_of, monkeypatch, family, seed):
    monkeypatch.setattr(causal_batches, "PASS_TOKENS", 40)
    monkeypatch.setattr(kv_cache, "SPARE_TOKENS", 3)
    monkeypatch.setattr(kv_cache, "SPARE_ROWS", 1)
    generator, rng = generator_of(family, tie_word_embeddings=False), Random(seed)
    model, plain = twins(generator, AutoModelForCausalLM)
    decoder, prompts, replies, sizes = generator.decoder(model, 150), random_rows(rng, 25), [], []
    while prompts or not all(reply.finish_reason for reply in replies):
        while prompts and rng.random() < 0.3:
            replies.append(decoder.join(Request(Prompt(prompts.pop()))))
        if not all(reply.finish_reason for reply in replies):
            decoder.step()
            sizes.append(len(decoder._batch.rows))
    assert max(sizes) > 2
    for reply in replies:
        prompt = reply.request.prompt.ids
        logits = plain(torch.tensor([[*prompt, *reply.ids]])).logits[0, len(prompt) - 1 : -1]
        assert logits.argmax(1).tolist() == reply.ids


@torch.no_grad()
def test_a_system_prompt_is_read_once_for_requests_that_come_one_by_one(generator_of, monkeypatch):
    monkeypatch.setattr(packing, "ROUND_TOKENS", {"cpu": 1})
    generator, read = generator_of("llama"), []
    model, _ = twins(generator, AutoModelForCausalLM)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, given: read.append(given[0].numel()))
    decoder = generator.decoder(model, 1000)
    for question in ((30, 31), (32, 33, 34), (32, 33, 34)):
        decoder.join(Request(Prompt((*range(2, 22), *question)), max_tokens=1))
        decoder.step()
    assert read == [22, 3, 1]


@torch.no_grad()
def test_rows_wait_while_the_cache_is_full(generator_of):
    generator = generator_of("llama")
    decoder = generator.decoder(twins(generator, AutoModelForCausalLM)[0], 50)
    replies = [decoder.join(Request(Prompt((token,) * 20), max_tokens=1)) for token in range(2, 7)]
    decoder.step()
    assert [len(reply.ids) for reply in replies] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
@torch.no_grad()
def test_a_row_that_repeats_its_text_needs_fewer_passes_for_the_same_logits(
    generator_of, monkeypatch, family
):
    monkeypatch.setattr(kv_cache, "SPARE_TOKENS", 2)
    text = [5, 6, 7, 8, 9, 10, 11, 5, 6, 7, 8, 9, 10, 11, 5, 6, 12, 13, 5, 6, 12]
    generator, passes = generator_of(family, max_position_embeddings=len(text)), []
    model, plain = twins(generator, AutoModelForCausalLM)
    model.register_forward_hook(lambda *_: passes.append(1))
    batch = causal_batches.PackedBatch(model)
    batch.waiting.append((0, text[:7]))
    found = []
    for tokens in [{}, *({0: token} for token in text[7:])]:
        batch.advance(tokens)
        found.append(batch.logits)
    torch.testing.assert_close(
        torch.cat(found), plain(torch.tensor([text])).logits[0, 6:], rtol=1e-4, atol=1e-4
    )
    assert len(passes) <= len(found) // 2


@torch.no_grad()
def test_a_row_with_nan_leaves_none_for_the_next_in_its_place(generator_of):
    generator = generator_of("llama", tie_word_embeddings=False)
    model, _ = twins(generator, AutoModelForCausalLM)
    model.get_input_embeddings().weight[39] = torch.nan
    batch = causal_batches.PackedBatch(model)
    batch.waiting += [(0, (2,) * 12), (1, (3,) * 12)]
    batch.advance({})
    batch.advance({0: 5, 1: 39})
    batch.waiting.append((2, (4, 4)))
    batch.advance({0: 5})
    batch.advance({0: 5, 2: 5})
    assert batch.rows == [0, 2] and batch.logits.isfinite().all()
