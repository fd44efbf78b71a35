"""`refit` on tiny classifiers: what it learns from each kind of feedback, and the model that it ships."""

import json
import math
import sys
from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from cluster.config import ClusterConfig, UpdateConfig
from cluster.training.trainer import Trainer, TrainerSpec
from sim.models.refitted import spellings_of
from strategies import Episode, Feedback, Query
from strategies.head import Vocabulary
from strategies.refit import Refit
from tests.support.command import call, succeeded
from tests.support.tickets import KNOWN, SHAPES, classify_task, tickets, write_model
from tests.support.tiny import export, trained_on


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return classify_task(write_model(tmp_path_factory.mktemp("refit"), labels=KNOWN))


class Learning:
    """A trainer of `refit`, which is told things in words."""

    def __init__(self, task, upstream=(), **options):
        self.task = task
        parts = {"refit": (Refit, Refit.Options(**options))}
        self.trainer = Trainer(
            TrainerSpec(task, UpdateConfig(), ClusterConfig(), 0, parts, self.rows(upstream))
        )
        self.trainer.start()
        self.part = self.trainer.parts["refit"]

    def rows(self, pairs):
        return [self.task.example(Query(text), [label] if label else []) for text, label in pairs]

    def teach(self, pairs=(), rejected=()):
        feedback = [Feedback(query=Query(text), rejected=label) for text, label in rejected]
        self.trainer.update(Episode(1, self.rows(pairs), [], feedback=feedback))
        return self

    def logits(self, texts):
        return self.part.head.logits(self.trainer.learner.encodings([Query(text) for text in texts]))

    def answers(self, texts):
        return [self.part.head.labels[column] for column in self.logits(texts).argmax(1)]


def pairs(labels, count, seed=0):
    return list(tickets(labels, count, seed).itertuples(index=False))


def test_a_new_label_and_the_abstention_are_learned_from_their_first_examples(task):
    learning = Learning(task, pairs(KNOWN, 60)).teach([*pairs(["NA"], 4), *pairs([""], 4)])
    unseen = tickets([*KNOWN, "NA", ""], 100, seed=1)
    assert (learning.answers(unseen["text"]) == unseen["label"]).mean() > 0.9


def test_the_deployed_model_speaks_for_a_label_that_has_no_examples(task, tmp_path):
    export(task, tmp_path, trained_on(task, Learning(task).rows(pairs(KNOWN, 60)), 0.02, 40).state_dict())
    deployed, unseen = classify_task(tmp_path), tickets(["0"], 60, seed=1)
    learning = Learning(deployed, [*pairs(["Billing"], 5), *pairs(["007"], 10)]).teach(pairs(["NA"], 3))
    assert (learning.answers(unseen["text"]) == unseen["label"]).mean() > 0.9
    trust = learning.part.head.trust
    assert trust.tolist() == pytest.approx([2 / math.e, 2, 2 / math.e**2])
    learning.part.head = replace(learning.part.head, trust=0 * trust)
    assert (learning.answers(unseen["text"]) == unseen["label"]).mean() < 0.5


def test_the_newest_feedback_on_a_text_wins_however_it_is_spelt(task):
    text, learning = "login ba be", Learning(task, pairs(KNOWN, 30), cost=30)
    for spelling, label in ((text, "Billing"), ("LOGIN  ba be", "007"), (text, " billing")):
        assert learning.teach([(spelling, label)]).answers([text])[0].casefold() == label.strip().casefold()
    assert len(learning.part.keys) == 31 and learning.part.labels == KNOWN


def test_a_thumbs_down_takes_back_a_label_and_counts_against_it_alone(task):
    text, learning = "login ba be", Learning(task, pairs(KNOWN, 30), cost=30)
    assert learning.teach([(text, "007")]).answers([text]) == ["007"]
    assert learning.teach(rejected=[(text, "Billing"), (text, "never heard of")]).answers([text]) == ["007"]
    assert learning.teach(rejected=[(text, "007")]).answers([text]) == ["0"]
    assert learning.part.labels == KNOWN


@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_what_a_plain_list_of_the_feedback_would(task, seed):
    rng, learning, kept = Random(seed), Learning(task, buffer_size=9), []
    texts = list(tickets(KNOWN, 8)["text"])
    for _ in range(25):
        text, label, is_rejection = rng.choice(texts), rng.choice(KNOWN), rng.random() < 0.4
        learning.teach(**{"rejected" if is_rejection else "pairs": [(text, label)]})
        kept = [old for old in kept if old[0] != text or (is_rejection and old[1] != label)]
        kept = [*kept, (text, label)][-9:]
    part = learning.part
    assert [part.labels[column] for column in part.columns] == [label for _, label in kept]
    wanted = learning.trainer.learner.encodings([Query(text) for text, _ in kept])
    torch.testing.assert_close(part.texts.embeddings, wanted.embeddings)
    assert part.texts.ngrams.equal(wanted.ngrams)


def test_a_renamed_label_takes_over_sooner_with_a_trend_or_with_ageing(task):
    history = [*pairs(KNOWN, 200), *((text, "Money") for text, _ in pairs(["Billing"], 12, seed=1))]
    later = tickets(["Billing"], 50, seed=2)["text"]
    plain, trending, ageing = (
        Learning(task, **options).teach(history).answers(later).count("Money")
        for options in ({"trend": 0}, {"trend": 1}, {"trend": 0, "half_life": 0.03})
    )
    assert plain < 25 < min(trending, ageing)


def test_the_ngrams_are_scikit_learns_tf_idf_of_tokens_pairs_and_triples_of_characters(task):
    texts = [*tickets(KNOWN, 20)["text"], "login login"]
    tokenizer, learner = task.pretrained.tokenizer, Learning(task).trainer.learner
    spelt = ["".join(map(chr, row)).rstrip("\0") for row in spellings_of(tokenizer).tolist()]
    assert spelt[tokenizer.convert_tokens_to_ids("login")] == " login"

    def ngrams(text):
        ids = task.encode_query(Query(text))
        characters = "".join(spelt[token] for token in ids)
        triples = [characters[start : start + 3] for start in range(len(characters) - 2)]
        return [*map(str, ids), *map(str, pairwise(ids)), *map(repr, triples)]

    theirs = torch.tensor(
        TfidfVectorizer(analyzer=ngrams, binary=True, min_df=2).fit_transform(texts).toarray()
    ).float()
    encoded = learner.encodings([Query(text) for text in texts])
    features = Vocabulary.of(encoded, 10_000).features(encoded, torch.zeros(len(texts), 0))
    ours = features.times(torch.eye(features.width))
    torch.testing.assert_close(ours @ ours.T, theirs @ theirs.T)


def test_no_ngram_of_a_single_text_gets_into_the_head_even_with_feedback_twice(task):
    secret = "weather broken parcel"
    learning = Learning(task, pairs(KNOWN, 30)).teach([(secret, "0")]).teach(rejected=[(secret, "007")])
    vocabulary = set(learning.part.head.vocabulary.ngrams.tolist())
    others, own = (
        set(learning.trainer.learner.encodings(list(map(Query, texts))).ngrams.tolist())
        for texts in (tickets(KNOWN, 30)["text"], [secret])
    )
    assert len(own - others) > 10 and vocabulary.isdisjoint(own - others)


def test_a_thumbs_down_counts_against_the_abstention_but_not_against_a_later_label(task):
    text, learning = "login ba be", Learning(task, pairs(KNOWN, 30), cost=30)
    assert learning.teach([(text, "")]).answers([text]) == [""]
    assert learning.teach(rejected=[(text, "Unanswerable")]).answers([text]) == ["0"]
    feedback = [Feedback(query=Query(text), rejected="007"), Feedback(query=Query(text), answers=("007",))]
    learning.trainer.update(Episode(2, learning.rows([(text, "007")]), [], feedback=feedback))
    assert learning.answers([text]) == ["007"]


@pytest.mark.parametrize("mode", ["mean", "cls"])
def test_the_embedding_is_pooled_as_the_encoder_was_trained_to(tmp_path, mode):
    folder = write_model(tmp_path, labels=KNOWN)
    if mode == "cls":
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    texts = ["login ba", "invoice ba be bi bo"]
    found = Learning(classify_task(folder)).trainer.learner.encodings([Query(text) for text in texts])
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for text, embedding in zip(texts, found.embeddings, strict=True):
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        wanted = states[0] if mode == "cls" else states.mean(0)
        torch.testing.assert_close(embedding, wanted / wanted.norm(), atol=1e-5, rtol=0)


def shipped_logits(folder, texts):
    model, tokenizer = (
        kind.from_pretrained(folder) for kind in (AutoModelForSequenceClassification, AutoTokenizer)
    )
    return model(**tokenizer(list(texts), padding=True, return_tensors="pt")).logits


@pytest.mark.parametrize(("family", "ngrams"), [*((family, 50) for family in SHAPES), ("bert", 0)])
def test_the_shipped_model_gives_the_heads_logits_and_can_be_refitted_in_turn(tmp_path, family, ngrams):
    task, texts = (
        classify_task(write_model(tmp_path / "own", family, KNOWN)),
        tickets(KNOWN, 8, seed=1)["text"],
    )
    for generation, label in enumerate(["NA", "7"]):
        learning = Learning(task, ngrams=ngrams).teach(pairs([*KNOWN, label, ""], 30))
        folder = tmp_path / str(generation)
        assert task.language_model.save_with(learning.part.head, folder)
        torch.testing.assert_close(shipped_logits(folder, texts), learning.logits(texts), atol=1e-3, rtol=0)
        task = classify_task(folder)
    assert sorted(task.pretrained.labels) == sorted([*KNOWN, "NA", "7", "unanswerable"])
    assert str(tmp_path) not in (folder / "config.json").read_text()


def test_the_shipped_model_loads_in_one_line_where_evolvesim_cannot_be_imported(task, tmp_path):
    learning, texts = Learning(task).teach(pairs([*KNOWN, "NA"], 40)), ["parcel ba", "login be bi", "?"]
    task.language_model.save_with(learning.part.head, tmp_path / "model")
    code = (
        "import json, sys; sys.modules.update(sim=None, strategies=None, cluster=None);"
        "from transformers import pipeline;"
        f"print(json.dumps(pipeline('text-classification', 'model', trust_remote_code=True)({texts!r})))"
    )
    found = json.loads(succeeded(call(sys.executable, "-c", code, cwd=tmp_path, HF_HOME=str(tmp_path))))
    assert [answer["label"] for answer in found] == learning.answers(texts)
    confidences = learning.logits(texts).softmax(1).amax(1).tolist()
    assert [answer["score"] for answer in found] == pytest.approx(confidences, abs=1e-4)
