"""`dpo` against TRL's own trainer."""

import pytest
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from cluster.config import UpdateConfig
from strategies import Episode, Feedback
from tests.support.parity import distance
from tests.support.ranks import trainer_of, weights_of
from tests.support.scenarios import Scenario
from tests.support.tiny import examples, task_of

STEPS, LR, BETA = 3, 0.02, 0.5


def trained_by_trl(folder, pairs, out):
    from trl import DPOConfig, DPOTrainer

    class OnTokenIds(DPOTrainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

    rows = [
        {"prompt_ids": chosen.inputs, "chosen_ids": chosen.targets, "rejected_ids": rejected.targets}
        for chosen, rejected in pairs
    ]
    settings = DPOConfig(
        out,
        beta=BETA,
        max_steps=STEPS,
        per_device_train_batch_size=len(rows),
        optim="sgd",
        learning_rate=LR,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    model, frozen = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    OnTokenIds(
        model, frozen, settings, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
    ).train()
    return {name: weights.detach() for name, weights in model.named_parameters()}


@pytest.mark.filterwarnings("ignore")
def test_dpo_reaches_the_weights_of_trl(one_rank, models, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "1")  # Or TRL would report its use to the hub.
    task = task_of(models / "chat")
    rows = examples(task, "upstream", 5)
    feedback = [
        Feedback(n, row.answers, query=row.query, rejected="a" + " tea" * (n % 3))
        for n, row in enumerate(rows)
    ]
    update = UpdateConfig(lr=LR, epochs=STEPS, batch_size=5, optimizer="sgd", weight_decay=0, clip=None)
    trainer = trainer_of(Scenario("dpo", update, changes={"dpo": {"beta": BETA}}), task)
    initial = weights_of(trainer)
    trainer.update(Episode(1, rows, [], feedback=feedback))

    losers = [task.example(said.query, [said.rejected]) for said in feedback]
    assert all(row.is_trainable for row in [*rows, *losers])
    wanted = trained_by_trl(models / "chat", zip(rows, losers, strict=True), tmp_path)
    assert distance(weights_of(trainer), wanted) < 1e-4 * distance(wanted, initial)
