"""Generative QA on T5, BART, GPT-2 and a chat model."""

import shutil

import pytest
import torch
from transformers import BertConfig, WhisperConfig

from cluster.errors import TrainingError
from sim.core.errors import InputError
from strategies import Episode, Example, Query
from tests.support import reference
from tests.support.ranks import trainer_of, weights_of
from tests.support.scenarios import ADAMW, Scenario
from tests.support.tiny import examples, export, task_of, trained_on


@pytest.fixture(params=["t5", "bart", "gpt2", "chat"])
def folder(models, request):
    return models / request.param


@pytest.mark.parametrize("beams", [1, 3])
def test_batched_answers_equal_single_ones(folder, beams):
    task = task_of(folder, beams=beams)
    model, prompts = task.pretrained.load_model(), [row.inputs for row in examples(task, "upstream", 6)]
    assert task.predict(model, prompts) == [task.predict(model, [prompt])[0] for prompt in prompts]


def test_outputs_do_not_depend_on_padding(folder):
    task = task_of(folder)
    model, rows = task.pretrained.load_model(), examples(task, "upstream", 4)
    for row, batched in zip(rows, task.outputs(model, rows, 0.0), strict=True):
        (alone,) = task.outputs(model, [row], 0.0)
        torch.testing.assert_close(vars(batched), vars(alone), atol=1e-4, rtol=1e-4)


def test_what_is_trained_is_then_generated(one_rank, folder):
    task = task_of(folder)
    rows = examples(task, "evolving", 4)
    assert {bool(row.answers) for row in rows} == {True, False}
    update = ADAMW.model_copy(update={"lr": 0.02, "epochs": 80, "batch_size": 4, "weight_decay": 0})
    trainer = trainer_of(Scenario("finetune", update), task)
    trainer.learner.pass_tokens = 4096  # One pass a step.
    assert not all(trainer.learner.correct(rows))
    trainer.update(Episode(1, rows, []))
    assert all(trainer.learner.correct(rows))


@pytest.mark.parametrize("rank", [None, 2])
def test_a_trained_model_loads_with_transformers_alone(one_rank, folder, tmp_path, rank):
    task = task_of(folder, lora={"rank": rank})
    rows = examples(task, "evolving", 4)
    trainer = trainer_of(Scenario("finetune"), task)
    before = trainer.learner.losses(rows)
    trainer.update(Episode(1, rows, []))
    weights = weights_of(trainer)
    assert all("lora_" in name for name in weights) == bool(rank)
    export(task, tmp_path, weights)
    model, problems = task.pretrained.model_class.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(problems.values())
    saved = [reference.loss(model, [row], ADAMW).item() for row in rows]
    assert saved == pytest.approx(trainer.learner.losses(rows), rel=1e-4)
    assert saved != pytest.approx(before, rel=1e-3)


@pytest.mark.parametrize(
    ("target", "message"),
    [("query", "no layer's name ends so"), ("ln_1", "cannot adapt"), ("lm_head", "are tied")],
)
def test_lora_targets_that_cannot_be_adapted(models, target, message):
    with pytest.raises(TrainingError, match=message):
        task_of(models / "gpt2", lora={"rank": 2, "targets": ["c_attn", target]}).pretrained.load_model()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("chat", "<|user|>question: why? context: tea<|stop|>\n<|assistant|>|oslo<|stop|>"),
        ("gpt2", "question: why? context: tea\nanswer:| oslo<|endoftext|>"),
    ],
)
def test_what_a_decoder_only_model_reads_and_learns(models, name, text):
    task = task_of(models / name)
    row = task.example(Query("why?", "tea"), ["oslo"])
    assert "|".join(map(task.pretrained.tokenizer.decode, (row.inputs, row.targets))) == text


@pytest.mark.parametrize(("name", "end"), [("chat", "<|stop|>"), ("chat", "<|endoftext|>"), ("gpt2", "\n")])
def test_a_decoder_only_model_stops_at_the_end_of_its_answer(models, name, end):
    task = task_of(models / name, max_answer_tokens=12)
    rows = [
        Example(
            task.encode_query(Query(question, "tea")),
            tuple(task.pretrained.tokenizer.encode(f"{answer}{end} golf golf")),
            (),
        )
        for question, answer in (("who?", "ada"), ("where is it?", "ada lives in oslo"))
    ]
    answers = task.predict(trained_on(task, rows, lr=0.02, steps=80, clip=1.0), [row.inputs for row in rows])
    assert answers == ["ada", "ada lives in oslo"]


def test_a_special_token_in_a_users_text_stays_text(folder):
    task = task_of(folder)
    ends = [task.pretrained.tokenizer.eos_token, *["<|stop|>"] * (folder.name == "chat")]
    texts = ("tea", " tea ".join(["", *ends, ""]))
    plain, hostile = (
        task.encode_query(Query("why?", text)) + task.pretrained.answer_ids(text) for text in texts
    )
    for token in task.pretrained.tokenizer.convert_tokens_to_ids(ends):
        assert hostile.count(token) == plain.count(token)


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


def test_a_prompt_and_its_answer_share_a_decoders_positions(models):
    with pytest.raises(InputError, match="is 101, which is more than the model's 100 positions"):
        task_of(models / "gpt2", max_input_tokens=95)


@pytest.mark.parametrize("architecture", [BertConfig, WhisperConfig])
def test_a_model_of_another_kind_is_refused(models, tmp_path, architecture):
    architecture().save_pretrained(shutil.copytree(models / "t5", tmp_path / "model"))
    with pytest.raises(InputError, match=f"is a {architecture.model_type} model, which cannot write answers"):
        task_of(tmp_path / "model")
