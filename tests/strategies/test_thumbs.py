"""`kto` against TRL's own trainer, and what both it and `unlikelihood` make of bare thumbs."""

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from cluster.config import UpdateConfig
from strategies import Episode, Example, Feedback, Output, Query
from strategies.unlikelihood import Unlikelihood
from tests.support import tickets
from tests.support.parity import distance
from tests.support.ranks import trainer_of, weights_of
from tests.support.scenarios import SGD, Scenario
from tests.support.tiny import examples, task_of

STEPS, LR, BETA, WEIGHT = 3, 0.2, 0.5, 0.7


def trained_by_trl(folder, liked, disliked, out):
    from trl import KTOConfig, KTOTrainer

    class OnTokenIds(KTOTrainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

    every = [*liked, *disliked]
    rows = [
        {
            "prompt_ids": row.inputs,
            "completion_ids": row.targets,
            "KL_completion_ids": every[place - 1].targets,
            "label": row in liked,
        }
        for place, row in enumerate(every)
    ]
    settings = KTOConfig(
        out,
        beta=BETA,
        undesirable_weight=WEIGHT,
        max_steps=STEPS,
        per_device_train_batch_size=len(rows),
        optim="sgd",
        learning_rate=LR,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        use_cpu=True,
        bf16=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    model, frozen = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    trainer = OnTokenIds(
        model, frozen, settings, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
    )
    trainer.train()
    assert max(entry.get("kl", 0) for entry in trainer.state.log_history) > 0.01  # Or z would go untested.
    return {name: weights.detach() for name, weights in model.named_parameters()}


@pytest.mark.filterwarnings("ignore")
def test_kto_reaches_the_weights_of_trl(one_rank, models, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "1")  # Or TRL would report its use to the hub.
    task = task_of(models / "chat")
    rows = examples(task, "upstream", 7)
    liked, disliked = rows[:5], [task.example(row.query, ["a cats"]) for row in rows[5:]]
    feedback = [Feedback(query=row.query, rejected="a cats") for row in disliked]
    update = UpdateConfig(lr=LR, epochs=STEPS, batch_size=7, optimizer="sgd", weight_decay=0, clip=None)
    trainer = trainer_of(
        Scenario("kto", update, changes={"kto": {"beta": BETA, "rejected_weight": WEIGHT}}), task
    )
    initial = weights_of(trainer)
    trainer.update(Episode(1, liked[:2], liked[2:], feedback=feedback))

    wanted = trained_by_trl(models / "chat", liked, disliked, tmp_path)
    assert distance(weights_of(trainer), wanted) < 1e-4 * distance(wanted, initial)


@pytest.mark.parametrize("strategy", ["kto", "unlikelihood"])
def test_a_thumbs_down_alone_makes_a_label_less_likely_and_a_comment_is_no_target(
    one_rank, tmp_path, strategy
):
    task = tickets.classify_task(tickets.write_model(tmp_path / "model", labels=tickets.KNOWN))
    trainer = trainer_of(Scenario(strategy, SGD, changes={"unlikelihood": {"lam": 1.0}}), task)
    query = Query("invoice ba be")
    rows = [task.example(query, [label]) for label in tickets.KNOWN]
    before, labels = trainer.learner.logprobs(rows), list(trainer.learner.state()["task"])
    feedback = [Feedback(query=query, rejected="0", comment="007"), Feedback(query=query, comment="wrong")]
    trainer.update(Episode(1, [], [], feedback=feedback))
    after = trainer.learner.logprobs(rows)
    assert after[1] < before[1]
    assert trainer.learner.state()["task"] == labels


def test_a_reply_that_is_too_long_is_rejected_by_its_beginning(one_rank, models):
    task = task_of(models / "chat")
    trainer, query = trainer_of(Scenario("kto", SGD), task), Query("who keeps cats ?")
    row = task.example(query, ["tea " * 500])
    assert len(row.targets) == task.config.model.max_answer_tokens
    (before,) = trainer.learner.logprobs([row])
    trainer.update(Episode(1, [], [], feedback=[Feedback(query=query, rejected="tea " * 500)]))
    assert trainer.learner.logprobs([row])[0] < before


def test_a_mistake_of_which_the_model_is_certain_has_a_finite_loss_and_a_gradient():
    logits = torch.tensor([[16.0, 0.0]], requires_grad=True)
    part = Unlikelihood(Unlikelihood.Options(), None, [], [])
    loss = part.row_loss(Example((1,), (0,), ("a",)), Output(logits, None, None))
    loss.backward()
    assert loss.isfinite() and logits.grad[0, 1] < -0.01
