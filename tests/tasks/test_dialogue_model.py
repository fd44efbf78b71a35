"""The dialogue task's model and metrics, against transformers' own forward passes."""

import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2DoubleHeadsModel

from cluster.training.trainer import Trainer
from sim.core.errors import InputError
from sim.data.logs.chats import as_query
from sim.metrics.base import Traffic
from sim.metrics.evaluator import Evaluator
from sim.runtime.versions.version import Version
from sim.tasks.dialogue.encoding import EncodedPassage
from sim.tasks.dialogue.sources import Passage
from strategies import Episode, Example, Query
from tests.support import reference
from tests.support.ranks import trainer_of, weights_of
from tests.support.scenarios import ADAMW, SGD, Scenario
from tests.support.tiny import dialogue_task_of, examples, export, trained_on


@pytest.fixture
def task(models):
    return dialogue_task_of(models / "gpt2")


def evaluated(task, model, turns, pages):
    """An evaluator that has had the model's answers. A turn's candidates are named by their numbers."""

    def sample(row):
        names = tuple(map(str, range(1 + len(row.distractors)))) if row.distractors else ()
        return EncodedPassage.of(Passage("", "", "", ""), replace(row, answers=names[:1]), names)

    held_out = {"dialogue": list(map(sample, turns)), "web": list(map(sample, pages))}
    metrics = [metric() for metric in task.metrics]
    evaluator = Evaluator(metrics, held_out, task.judge, truth=lambda each, _: each, seed=0)
    answers = Version(task, model, batch_tokens=60).answer(evaluator.queries(Traffic(), 99))
    evaluator.evaluate(Traffic(), [answer for answer, _ in answers])
    return evaluator


def perplexity(model, rows):
    """Weighted by tokens, from the loss that transformers computes."""
    total = sum(
        len(row.targets)
        * model(
            input_ids=torch.tensor([row.inputs + row.targets]),
            labels=torch.tensor([(-100,) * len(row.inputs) + row.targets]),
        ).loss.item()
        for row in rows
    )
    return math.exp(total / sum(len(row.targets) for row in rows))


def test_the_metrics(task, models):
    model, turns, pages = (
        task.pretrained.load_model(),
        examples(task, "evolving", 12),
        examples(task, "upstream", 7),
    )
    evaluator = evaluated(task, model, turns, pages)
    (metrics,) = evaluator.history
    # That of the model as it was stored: the added tokens take no probability from any word.
    stored = AutoModelForCausalLM.from_pretrained(models / "gpt2")
    assert metrics["web_ppl"] == pytest.approx(perplexity(stored, pages), rel=1e-5)
    assert evaluator.initial_metrics(3)["web_ppl"] == pytest.approx(perplexity(stored, pages[:3]), rel=1e-5)
    replies = [replace(row, distractors=()) for row in turns]
    assert metrics["reply_ppl"] == pytest.approx(reference.loss(model, replies, SGD).exp().item(), 1e-5)
    choices = [reference.choice_scores(model, row).argmax().item() for row in turns]
    assert [
        int(row["prediction"]) for row in evaluator.held_out_rows() if row["set"] == "dialogue"
    ] == choices
    assert 0 < metrics["choice_acc"] == pytest.approx(100 * choices.count(0) / 12)


def test_a_head_that_scores_all_alike_gets_no_choice_right(task):
    model = task.pretrained.load_model().requires_grad_(False)
    model.multiple_choice_head.summary.weight.zero_()
    assert not any(task.correct(model, examples(task, "evolving", 4), lockstep=False))


def test_candidates_may_together_be_longer_than_the_model(task):
    model, rows = task.pretrained.load_model(), examples(task, "evolving", 40)
    row = replace(rows[0], distractors=tuple(other.targets for other in rows[1:]))
    assert task.pretrained.length(row) > model.config.n_positions
    (output,) = task.outputs(model, [row], 0.0)
    assert (output.token_losses.mean() + output.choice_loss).item() == pytest.approx(
        reference.loss(model, [row], SGD).item(), rel=1e-5
    )


def test_the_added_tokens_and_the_head_have_no_fisher(one_rank, task):
    learner = trainer_of(Scenario("finetune"), task).learner
    fisher = dict(learner.layout.gather(learner.fisher(examples(task, "upstream", 3))._shard))
    without = {name for name, values in fisher.items() if not values.any()}
    assert without == {"multiple_choice_head.summary.weight", "multiple_choice_head.summary.bias"}
    rows = fisher["transformer.wte.weight"].any(1)
    assert (~rows).nonzero().flatten().tolist() == [task.pretrained.partner, task.pretrained.speaker]


@pytest.mark.parametrize("rank", [None, 4])
def test_both_heads_learn_and_are_saved(one_rank, models, tmp_path, rank):
    task = dialogue_task_of(models / "gpt2", lora={"rank": rank})
    rows = examples(task, "evolving", 8)
    trainer = trainer_of(Scenario("finetune", ADAMW.model_copy(update={"lr": 0.01, "epochs": 25})), task)
    assert not all(trainer.learner.correct(rows))
    trainer.update(Episode(1, rows, []))
    assert all(trainer.learner.correct(rows))
    export(task, tmp_path, weights_of(trainer))
    saved, losses = GPT2DoubleHeadsModel.from_pretrained(tmp_path), trainer.learner.losses(rows)
    assert [reference.loss(saved, [row], SGD).item() for row in rows] == pytest.approx(losses, abs=1e-4)
    assert len(AutoTokenizer.from_pretrained(tmp_path)) == saved.config.vocab_size
    # As the f_0 of another run, it keeps its head and its added tokens.
    assert trainer_of(Scenario("finetune"), dialogue_task_of(tmp_path)).learner.losses(rows) == pytest.approx(
        losses, abs=1e-4
    )


def test_cosine_annealing_is_torchs(one_rank, task):
    update = SGD.model_copy(update={"schedule": "cosine", "epochs": 2, "weight_decay": 0})
    trainer = Trainer(replace(trainer_of(Scenario("finetune", update), task).spec, episodes=3))
    row = Example((task.pretrained.end,), (1, 2, 3), ())
    for number in (1, 2, 3):
        trainer.update(Episode(number, [row] * 6, []))

    model = reference.load(task)
    optimizer = torch.optim.SGD(model.parameters(), update.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    for _ in range(12):
        optimizer.zero_grad()
        reference.loss(model, [row], update).backward()
        optimizer.step()
        schedule.step()
    expected = {name: tensor.detach().float() for name, tensor in model.named_parameters()}
    torch.testing.assert_close(weights_of(trainer), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["t5", "chat"])
def test_it_needs_a_gpt2(models, name):
    with pytest.raises(InputError, match=r"is a (t5|llama) model\. The dialogue task needs a GPT-2"):
        dialogue_task_of(models / name)


def test_it_writes_the_reply_that_it_was_taught_for_a_query_that_offers_none(task):
    turns = [("system", "ada keeps cats"), ("user", "who?"), ("assistant", "ben"), ("user", "where?")]
    chat = Query(*as_query([{"role": role, "content": text} for role, text in turns], None))
    queries, replies = [chat, Query("who?", "ada keeps cats\nben keeps tea")], ["in oslo", "ada"]
    rows = [task.example(query, [reply]) for query, reply in zip(queries, replies, strict=True)]
    assert [task.pretrained.tokenizer.decode(row.inputs) for row in rows] == [
        "<|endoftext|> ada keeps cats<|partner|> who?<|self|> ben<|partner|> where?<|self|>",
        "<|endoftext|> ada keeps cats ben keeps tea<|partner|> who?<|self|>",
    ]
    version = Version(task, trained_on(task, rows, lr=0.01, steps=80), batch_tokens=999)
    assert [answer.text for answer, _ in version.answer(queries)] == replies
    with pytest.raises(InputError, match="max_input_tokens"):
        version.answer([Query("tea " * 99)])
