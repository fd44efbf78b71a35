"""The classifier's head, against transformers' own models and a head that really grows."""

import json
from copy import deepcopy
from math import log

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification, pipeline

from cluster.config import ClusterConfig, UpdateConfig
from cluster.training.trainer import Trainer, TrainerSpec
from cluster.training.trainer_state import Savepoint
from sim import InputError
from strategies import Episode, Options, Query
from strategies.finetune import Finetune
from tests.support.ranks import weights_of
from tests.support.tickets import KNOWN, NEW, SHAPES, classify_task, tickets, write_model
from tests.support.tiny import trained_on

SGD = UpdateConfig(lr=0.05, head_lr=0.4, optimizer="sgd", epochs=1, batch_size=99, clip=None, weight_decay=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("bert"), labels=KNOWN)


def rows_of(task, labels, count=12):
    return [task.example(Query(text), [label] * bool(label)) for text, label in tickets(labels, count).values]


def trainer_of(task, stage=2):
    return Trainer(TrainerSpec(task, SGD, ClusterConfig(zero_stage=stage), 0, {"": (Finetune, Options())}))


@pytest.mark.parametrize("family", SHAPES)
def test_spare_rows_change_no_logit_and_no_loss(tmp_path, family):
    task = classify_task(write_model(tmp_path, family, KNOWN))
    own = AutoModelForSequenceClassification.from_pretrained(tmp_path).eval()
    rows = rows_of(task, KNOWN, 5)
    for row, output in zip(rows, task.outputs(task.pretrained.load_model().eval(), rows, 0), strict=True):
        wanted = own(torch.tensor([row.inputs]), labels=torch.tensor([KNOWN.index(row.answers[0])]))
        torch.testing.assert_close((output.logits, output.token_losses[0]), (wanted.logits, wanted.loss))
        assert output.features.shape == (2 * own.config.hidden_size,)


@pytest.mark.parametrize(("family", "labels", "rank"), [
    *((family, KNOWN, None) for family in SHAPES),
    *((family, None, None) for family in ("bert", "roberta", "distilbert", "modernbert", "gpt2")),
    *((family, KNOWN, 2) for family in ("bert", "roberta", "llama")),
])  # fmt: skip
def test_the_export_answers_alike_in_a_pipeline_with_the_new_labels(tmp_path, family, labels, rank):
    task = classify_task(write_model(tmp_path / "f0", family, labels), lora={"rank": rank})
    task.pretrained.labels = [*KNOWN, *NEW, "unanswerable"]
    rows = rows_of(task, [*KNOWN, *NEW, ""], 24)
    model = trained_on(task, rows, lr=0.03, steps=12)
    answers = task.predict(model, [row.inputs for row in rows])
    task.pretrained.save_model(model, tmp_path / "out")
    exported = pipeline("text-classification", str(tmp_path / "out"), device="cpu")
    assert [each["label"] for each in exported([row.question for row in rows], batch_size=4)] == answers
    assert list(exported.model.config.id2label.values()) == task.pretrained.labels
    assert set(answers) - set(KNOWN) and task.predict(model, [row.inputs for row in rows]) == answers


def test_a_label_that_nobody_named_is_neither_predicted_nor_trained_against(folder):
    task = classify_task(folder)
    model, rows = task.pretrained.load_model(), rows_of(task, [*KNOWN, *NEW])
    model.classifier.bias.data[len(KNOWN) :] = 99
    assert set(task.predict(model, [row.inputs for row in rows])) <= set(KNOWN)
    losses = torch.cat([output.token_losses for output in task.outputs(model, rows, label_smoothing=0.2)])
    assert (losses > 0).tolist() == [row.answers[0] in KNOWN for row in rows]
    losses.sum().backward()
    assert model.classifier.weight.grad.any(1).tolist() == [row < len(KNOWN) for row in range(9)]


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_training_equals_that_of_a_head_which_grows_a_row_for_each_label(one_rank, folder, stage):
    task = classify_task(folder)
    trainer, model = (
        trainer_of(task, stage),
        AutoModelForSequenceClassification.from_pretrained(folder).eval(),
    )
    names, first = list(KNOWN), deepcopy(model.classifier)
    for number, label in enumerate(["0", "NA", "", "NA", "7"], 1):
        rows = rows_of(task, [label], 3) + rows_of(task, KNOWN, 2)
        trainer.update(Episode(number, rows, []))
        if (label or "unanswerable") not in names:
            names.append(label or "unanswerable")
            for name, start in first.named_parameters():
                grown = torch.cat([getattr(model.classifier, name), start.mean(0, keepdim=True)])
                setattr(model.classifier, name, torch.nn.Parameter(grown.detach()))
        logits = torch.cat([model(torch.tensor([row.inputs])).logits for row in rows])
        model.zero_grad()
        targets = [names.index([*row.answers, "unanswerable"][0]) for row in rows]
        cross_entropy(logits, torch.tensor(targets)).backward()
        for name, weight in model.named_parameters():
            weight.data -= (SGD.head_lr if name.startswith("classifier") else SGD.lr) * weight.grad
    assert task.pretrained.state(trainer.learner.model) == names
    found = weights_of(trainer)
    for name, wanted in model.named_parameters():
        torch.testing.assert_close(found[name][: len(wanted)], wanted, atol=1e-5, rtol=1e-4)


def test_an_update_that_is_undone_takes_its_labels_with_it(one_rank, folder):
    trainer = trainer_of(task := classify_task(folder))
    before = Savepoint(trainer)
    trainer.update(Episode(1, rows_of(task, NEW), []))
    assert set(task.pretrained.state(trainer.learner.model)) == {*KNOWN, *NEW}
    before.roll_back()
    assert task.pretrained.state(trainer.learner.model) == KNOWN


def test_the_margin_is_the_log_odds_of_abstaining_or_else_falls_with_confidence(tmp_path, folder):
    queries = list(map(Query, tickets(KNOWN, 20)["text"]))
    for path in (folder, write_model(tmp_path, labels=["0", "Unanswerable", "7"])):
        task, own = classify_task(path), pipeline("text-classification", str(path), top_k=None, device="cpu")
        with torch.no_grad():
            answers = task.answer(task.pretrained.load_model().eval(), queries, margins=True)
        for query, answer in zip(queries, answers, strict=True):
            chances = {each["label"]: each["score"] for each in own([query.question])[0]}
            assert answer.text == max(chances, key=chances.get)
            abstaining = chances.pop("Unanswerable", 1e-9)
            assert answer.other == max(chances, key=chances.get)
            assert answer.margin == pytest.approx(log(abstaining / chances[answer.other]), abs=1e-4)


@pytest.mark.parametrize(("labels", "settings", "cause"), [
    (["a1", "b1"], {"problem_type": "multi_label_classification"}, "multi_label_classification"),
    (["score"], {}, "regression"),
    (["US", "us"], {}, "two labels that count as 'US'"),
    (list("bcdefghijk"), {}, "10 labels, and classify.max_labels is 9"),
])  # fmt: skip
def test_a_model_that_cannot_be_used_is_refused_with_the_cause(tmp_path, labels, settings, cause):
    with pytest.raises(InputError, match=cause):
        classify_task(write_model(tmp_path, labels=labels, **settings))


@pytest.mark.parametrize("labels", [KNOWN, None])
@pytest.mark.parametrize("classes", [["WeightedBert"], None])
def test_a_model_of_ones_own_class_keeps_its_head_if_it_has_one(tmp_path, labels, classes):
    file = write_model(tmp_path, labels=labels) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"architectures": classes}))
    assert classify_task(tmp_path).pretrained.labels == (labels or [])


@pytest.mark.parametrize(("family", "last"), [("bert", "bert.encoder.layer.2."), ("distilbert", "layer.2.")])
def test_train_layers_leaves_the_last_blocks_and_the_head(tmp_path, family, last):
    depth = {"bert": "num_hidden_layers", "distilbert": "n_layers"}[family]
    task = classify_task(write_model(tmp_path, family, KNOWN, **{depth: 3}), train_layers=1)
    for name, weights in task.pretrained.load_model().named_parameters():
        assert weights.requires_grad == any(part in name for part in (last, "pooler", "classifier")), name
