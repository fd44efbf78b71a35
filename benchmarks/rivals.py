"""What speed.py compares with: a plain loop, and Avalanche. It reads jobs as JSON lines, and answers each.

It imports nothing of evolvesim, and leaves every default of torch and transformers as it is.
"""

import json
import sys
import time
from contextlib import redirect_stdout

import torch
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM

IGNORED = -100


def stack(rows, padding):
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=padding)


def encoded(rows):
    ids = stack([row["inputs"] for row in rows], 0)
    return {"input_ids": ids, "attention_mask": ids != 0}


def labels_of(rows):
    return stack([row["targets"] for row in rows], IGNORED)


def adamw(model, job):
    groups = [
        {
            "params": [each for each in model.parameters() if (each.dim() > 1) == decays],
            "weight_decay": 0.01 * decays,
        }
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, job["lr"])


def plain_episode(model, job):
    """Serve the queries, learn the errors with replay, and ask the errors again."""

    def answer(rows):
        for start in range(0, len(rows), job["batch_size"]):
            batch = encoded(rows[start : start + job["batch_size"]])
            model.eval().generate(**batch, max_new_tokens=job["answer_tokens"])

    optimizer, first = adamw(model, job), [each.detach().clone() for each in model.parameters()]
    started = time.perf_counter()
    answer(job["queries"])
    for _ in range(job["epochs"]):
        for rows in (job["errors"], job["memory"]):
            model.train()(**encoded(rows), labels=labels_of(rows)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    answer(job["errors"])
    seconds = time.perf_counter() - started
    shifts = [(now - then).norm().item() for now, then in zip(model.parameters(), first, strict=True)]
    return {"seconds": seconds, "shift": torch.tensor(shifts).norm().item()}


class RowLosses(torch.nn.Module):
    """Avalanche passes one tensor a row, so it holds prompt and answer. Each batch is cut to its longest."""

    def __init__(self, model, width):
        super().__init__()
        self.model, self.width = model, width

    def forward(self, rows):
        ids, labels = rows[:, : self.width], rows[:, self.width :]
        ids, labels = (
            ids[:, : (ids != 0).sum(1).max()],
            labels[:, : (labels != IGNORED).sum(1).max()].contiguous(),
        )
        logits = self.model(input_ids=ids, attention_mask=ids != 0, labels=labels).logits
        losses = cross_entropy(logits.transpose(1, 2), labels, reduction="none")
        return torch.stack([losses.sum(1), (labels != IGNORED).sum(1)], dim=1)


class TokenMean:
    reduction = "mean"

    def __call__(self, output, _):
        return (
            output[:, 0] / output[:, 1]
            if self.reduction == "none"
            else output[:, 0].sum() / output[:, 1].sum()
        )


def avalanche_update(model, job):
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
    from avalanche.training import Naive, plugins

    def dataset(rows, label):
        ids, labels = encoded(rows)["input_ids"], labels_of(rows)
        ids = pad(ids, (0, job["input_tokens"] - ids.shape[1]))
        labels = pad(labels, (0, job["answer_tokens"] - labels.shape[1]), value=IGNORED)
        data = torch.utils.data.TensorDataset(torch.cat([ids, labels], dim=1), torch.full([len(rows)], label))
        classes = DataAttribute([label] * len(rows), "targets")
        tasks = DataAttribute([0] * len(rows), "targets_task_labels", use_in_getitem=True)
        return AvalancheDataset([data], data_attributes=[classes, tasks])

    size, kept = job["batch_size"], len(job["memory"])
    parts = {
        "finetune": [],
        "er": [plugins.ReplayPlugin(kept, size, size)],
        "ewc": [plugins.EWCPlugin(1.0, mode="online", decay_factor=1.0)],
        "mir": [plugins.MIRPlugin(size, kept, kept)],
    }[job["strategy"]]
    memory = job["memory"][:1] if job["strategy"] == "ewc" else job["memory"]
    old, new = benchmark_from_datasets(train=[dataset(memory, 0), dataset(job["errors"], 1)]).train_stream
    wrapped = RowLosses(model, job["input_tokens"])
    strategy = Naive(
        model=wrapped,
        optimizer=adamw(wrapped, job),
        criterion=TokenMean(),
        train_mb_size=size,
        train_epochs=0,
        plugins=parts,
        evaluator=plugins.EvaluationPlugin(loggers=[]),
    )
    strategy.mbatch = [None, torch.tensor([1]), None]  # MIR replays no class of the last batch.
    strategy.train(old)  # With no epoch, this only fills the memory or takes the Fisher.
    for part in parts:
        part.after_training_exp = lambda *_, **__: (
            None
        )  # Or EWC would take a new Fisher, which ours does not.
    for each in model.parameters():
        each.grad = torch.zeros_like(each)
    strategy.optimizer.step()  # So that it is not timed allocating its moments.
    strategy.train_epochs, rows = job["epochs"], []
    model.register_forward_hook(lambda _, __, result: rows.append(len(result.logits)))
    started = time.perf_counter()
    strategy.train(new)
    return {"seconds": time.perf_counter() - started, "rows": sum(rows)}


if __name__ == "__main__":
    for job in map(json.loads, sys.stdin):
        with redirect_stdout(sys.stderr):
            model = AutoModelForSeq2SeqLM.from_pretrained(job["model"], dropout_rate=0.0)
            result = {"plain": plain_episode, "avalanche": avalanche_update}[sys.argv[1]](model, job)
        print(json.dumps(result), flush=True)
