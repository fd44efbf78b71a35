"""Generative QA on T5 and BART."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, GPT2Config

from sim.errors import InputError
from sim.tasks.scoring import is_correct
from strategies import Episode
from tests.support.ranks import trainer_of
from tests.support.scenarios import ADAMW, Scenario
from tests.support.tiny import examples, task_of, write_t5


@pytest.fixture(params=["t5", "bart"])
def folder(models, request):
    return models / request.param


@pytest.mark.parametrize("beams", [1, 3])
def test_batched_answers_equal_single_ones(folder, beams):
    task = task_of(folder, beams=beams)
    model, prompts = task.load_model(), [row.inputs for row in examples(task, "upstream", 6)]
    assert task.generate(model, prompts) == [task.generate(model, [prompt])[0] for prompt in prompts]


def test_outputs_do_not_depend_on_padding(folder):
    task = task_of(folder)
    model, rows = task.load_model(), examples(task, "upstream", 4)
    for row, batched in zip(rows, task.outputs(model, rows, 0.0), strict=True):
        (alone,) = task.outputs(model, [row], 0.0)
        torch.testing.assert_close(vars(batched), vars(alone), atol=1e-4, rtol=1e-4)


def test_what_is_trained_is_then_generated(one_rank, folder):
    task = task_of(folder)
    rows = examples(task, "evolving", 4)
    assert {bool(row.answers) for row in rows} == {True, False}
    update = ADAMW.model_copy(update={"lr": 0.02, "epochs": 80, "batch_size": 4, "weight_decay": 0})
    trainer = trainer_of(Scenario("finetune", update), task)
    assert not all(trainer.learner.correct(rows))
    trainer.update(Episode(1, rows, []))
    assert all(trainer.learner.correct(rows))


def test_a_saved_model_loads_with_transformers(folder, tmp_path):
    task = task_of(folder)
    model = task.load_model()
    task.save_model(model, tmp_path)
    torch.testing.assert_close(
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path).state_dict(), model.state_dict()
    )


@pytest.mark.parametrize(
    ("prediction", "answers", "right"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], True),
        ("Paris", ["London", "paris."], True),
        ("Paris, France", ["Paris"], False),
        ("theatre", ["atre"], False),
        ("Unanswerable.", [], True),
        ("", [], False),
        ("unanswerable", ["Paris"], False),
    ],
)
def test_exact_match(prediction, answers, right):
    assert is_correct(prediction, answers, "unanswerable") == right


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"abstention": "zzz"}, "comes back from the tokenizer"),
        ({"abstention": "the"}, "is empty"),
        ({"abstention": "tea " * 9}, "longer than model.max_answer_tokens"),
        ({"max_input_tokens": 99}, "65 positions"),
    ],
)
def test_settings_that_the_model_cannot_meet(models, settings, message):
    with pytest.raises(InputError, match=message):
        task_of(models / "bart", **settings)


def test_a_model_of_another_kind_is_refused(tmp_path):
    GPT2Config().save_pretrained(write_t5(tmp_path))
    with pytest.raises(InputError, match="sequence-to-sequence"):
        task_of(tmp_path)
