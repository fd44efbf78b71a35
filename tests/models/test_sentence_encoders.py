"""A sentence encoder's pooling, prompt and scale, against transformers' forward pass on each text alone."""

import json
from itertools import combinations

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import normalize
from transformers import (
    AutoModel,
    AutoTokenizer,
    BertConfig,
    BertForSequenceClassification,
    BertModel,
    BertTokenizer,
)

import sim
from cluster.errors import TrainingError
from sim.models.auxiliary import verifier_of_strategy
from sim.models.sentences import sentence_encoder
from sim.scorers.graded import Similarity
from strategies.matching.scale import COMMON, TEXTS, Scale

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "green", "black", "tea", "query", ":", "ask", "茶"]
WORDS += [prefix + letter for letter in "дома" for prefix in ("", "##")]
SAMPLES = ["green tea", "black tea black green tea"]
E5 = "intfloat/e5-small-v2"


def write_model(folder, files=(), kind=BertModel, **settings):
    torch.manual_seed(0)
    shape = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 3, "intermediate_size": 16}
    kind(BertConfig(vocab_size=len(WORDS), **shape, **settings)).save_pretrained(folder)
    BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)}).save_pretrained(folder)
    for name, content in dict(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def modules(*kinds):
    return [
        {"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in ("Transformer", *kinds)
    ]


def states(folder, text):
    inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0].detach()


def assert_embeds(folder, vector_of):
    wanted = normalize(torch.stack([vector_of(text) for text in SAMPLES]))
    torch.testing.assert_close(sentence_encoder(folder, "key").embeddings(SAMPLES), wanted, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda rows: rows[0]),
        ({"pooling_mode": "lasttoken"}, lambda rows: rows[-1]),
        (
            {"pooling_mode_weightedmean_tokens": True},
            lambda rows: sum(n * row for n, row in enumerate(rows, 1)),
        ),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True},
            lambda rows: torch.cat([rows.max(0).values, rows.sum(0) / len(rows) ** 0.5]),
        ),
    ],
)
def test_an_encoder_pools_as_its_files_say(tmp_path, settings, pool):
    folder = write_model(tmp_path, {"modules.json": modules("Pooling"), "Pooling/config.json": settings})
    assert_embeds(folder, lambda text: pool(states(folder, text)))


def test_an_encoder_gets_its_prompt_and_its_dense_layer(tmp_path):
    files = {
        "modules.json": modules("Pooling", "Dense", "Normalize"),
        "Pooling/config.json": {"pooling_mode_mean_tokens": True, "include_prompt": False},
        "Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "config_sentence_transformers.json": {"prompts": {"query": "ask: ", "document": "black "}},
    }
    folder, layer = write_model(tmp_path, files), torch.nn.Linear(12, 5).requires_grad_(False)
    save_file(
        {"linear.weight": layer.weight, "linear.bias": layer.bias}, tmp_path / "Dense/model.safetensors"
    )
    assert_embeds(folder, lambda text: layer(states(folder, f"ask: {text}")[3:].mean(0)).tanh())


def test_e5_gets_the_prompt_of_its_model_card(tmp_path):
    folder = write_model(tmp_path / "e5-small-v2")
    assert_embeds(folder, lambda text: states(folder, f"query: {text}").mean(0))


def test_an_unknown_module_is_refused(tmp_path):
    folder = write_model(tmp_path, {"modules.json": modules("LSTM")})
    with pytest.raises(sim.InputError, match=r"similarity\.model=.* has a LSTM module"):
        sim.score("green", "tea", "similarity", model=folder)


def test_an_encoder_knows_what_it_cannot_read(tmp_path):
    encoder = sentence_encoder(
        write_model(tmp_path, {"sentence_bert_config.json": {"max_seq_length": 8}}), "key"
    )
    assert all(map(encoder.reads_whole, ["tea " * 6, "green 茶"]))
    assert not any(map(encoder.reads_whole, ["tea " * 7, "green 猫", "green coffee", "дома"]))


def test_texts_in_a_script_that_the_encoder_lacks_are_not_similar_for_that(tmp_path):
    assert sim.score("十元", "九点", "similarity", model=write_model(tmp_path)) == 0


def test_a_scale_maps_an_encoders_means_to_the_common_ones():
    # Each text is a part shared by all, a part shared by its pair, and a part of its own.
    pairs, texts = torch.eye(16).repeat_interleave(2, dim=0), torch.eye(32)
    scale = Scale.fitted(
        torch.cat([torch.full((32, 1), 0.7**0.5), 0.25**0.5 * pairs, 0.05**0.5 * texts], dim=1)
    )
    assert scale == Scale(unrelated=0.7, paraphrased=0.95)
    assert scale.converted([0.7, 0.95, 0.975, 1], to=COMMON) == pytest.approx([0.05, 0.848, 0.924, 1])


def test_entailment_is_the_probability_of_that_label_and_0_for_what_cannot_be_read(tmp_path):
    labels = {0: "neutral", 1: "contradiction", 2: "ENTAILMENT"}
    settings = {"id2label": labels, "max_position_embeddings": 16, "initializer_range": 1.0}
    folder = write_model(tmp_path, kind=BertForSequenceClassification, **settings)
    inputs = AutoTokenizer.from_pretrained(folder)(*SAMPLES, return_tensors="pt")
    wanted = BertForSequenceClassification.from_pretrained(folder)(**inputs).logits.softmax(1)[0, 2].item()
    pairs = [tuple(SAMPLES), ("tea " * 14, "tea"), ("tea", "coffee")]
    assert verifier_of_strategy(folder).probabilities(pairs) == pytest.approx([wanted, 0, 0], abs=1e-6)


def test_a_classifier_without_that_label_is_refused(tmp_path):
    with pytest.raises(TrainingError, match=r"verifier=.* has no label `entailment`"):
        verifier_of_strategy(write_model(tmp_path, kind=BertForSequenceClassification))


@pytest.mark.slow
def test_the_common_scale_is_the_default_encoders():
    scorer = Similarity()
    assert Scale.fitted(sentence_encoder(scorer.options.model, "key").embeddings(TEXTS)) == COMMON
    assert scorer.threshold == pytest.approx(0.8)


@pytest.mark.slow
def test_under_e5_unrelated_answers_are_wrong_and_rewordings_are_right():
    scorer = Similarity(Similarity.Options(model=E5))
    unrelated = [
        "Paris",
        "Use the blue form.",
        "We close at six.",
        "It costs ten euros.",
        "Ask the porter.",
        "No",
    ]
    assert not any(
        scorer.score(one, [other]) >= scorer.passing_score() for one, other in combinations(unrelated, 2)
    )
    assert scorer.score("We close at six.", ["We are closing at six."]) >= scorer.passing_score()
    lenient = Similarity(Similarity.Options(model=E5, threshold=0.6))
    assert lenient.score(unrelated[0], unrelated[1:2]) >= lenient.passing_score()
