"""Avalanche's strategies on the plain loop's models. It runs in an environment of its own."""

import time
import warnings

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.training import Naive, plugins
from plain import IGNORED, column, load, parameter_groups, serve, stack
from torch.nn.functional import cross_entropy, pad


class Labels(torch.nn.Module):
    """A classifier. Avalanche passes rows of one width, so each batch is cut to its longest."""

    def __init__(self, model, job):
        super().__init__()
        self.model, self.job, self.criterion = model, job, torch.nn.CrossEntropyLoss()

    def named_parameters(self, *arguments, **named):
        """Hide the frozen weights, on which Avalanche's MIR would fail and its EWC would waste time."""
        return (
            (name, own) for name, own in super().named_parameters(*arguments, **named) if own.requires_grad
        )

    def tensors(self, rows, _):
        ids = stack(column(rows, "inputs"), 0)
        labels = torch.tensor([row["targets"][0] for row in rows])
        return pad(ids, (0, self.job["input_tokens"] - ids.shape[1])), labels

    def encoded(self, ids):
        ids = ids[:, : (ids != 0).sum(1).max()]
        return {"input_ids": ids, "attention_mask": ids != 0}

    def forward(self, ids):
        return self.model(**self.encoded(ids)).logits[:, : self.job["labels"]]


class TokenMean(torch.nn.Module):
    reduction = "mean"

    def forward(self, output, _):
        losses, tokens = output.T
        return losses / tokens if self.reduction == "none" else losses.sum() / tokens.sum()


class Texts(Labels):
    """A model that writes. A row holds its prompt and its answer, and its class is its episode."""

    def __init__(self, model, job):
        super().__init__(model, job)
        self.criterion = TokenMean()

    def tensors(self, rows, episode):
        labels = stack(column(rows, "targets"), IGNORED)
        labels = pad(labels, (0, self.job["answer_tokens"] - labels.shape[1]), value=IGNORED)
        return torch.cat([super().tensors(rows, episode)[0], labels], dim=1), torch.full([len(rows)], episode)

    def forward(self, rows):
        ids, labels = rows.tensor_split([self.job["input_tokens"]], dim=1)
        labels = labels[:, : (labels != IGNORED).sum(1).max()].contiguous()
        logits = self.model(**self.encoded(ids), labels=labels).logits
        losses = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
        return torch.stack([losses.sum(1), (labels != IGNORED).sum(1)], dim=1)


class Loop:
    def __init__(self, job):
        model = load(job).model
        self.wrapped = (Labels if job["kind"] == "classifier" else Texts)(model, job)
        kept, replayed, self.rows = len(job["memory"]), job["replayed"], []
        parts = {
            "finetune": [],
            "er": [plugins.ReplayPlugin(kept, job["batch_size"], replayed)],
            "ewc": [plugins.EWCPlugin(1.0, mode="online", decay_factor=1.0)],
            "mir": [plugins.MIRPlugin(replayed, kept, job["candidates"])],
        }[job["strategy"]]
        self.strategy = strategy = Naive(
            model=self.wrapped,
            optimizer=torch.optim.AdamW(parameter_groups(model, job), fused=True),
            criterion=self.wrapped.criterion,
            train_mb_size=job["batch_size"],
            train_epochs=0,
            plugins=parts,
            evaluator=plugins.EvaluationPlugin(loggers=[]),
        )
        memory = job["memory"][: 1 if job["strategy"] == "ewc" else None]
        datasets = [self.dataset(rows, number) for number, rows in enumerate([memory, *job["updates"]])]
        self.experiences = iter(benchmark_from_datasets(train=datasets).train_stream)
        strategy.mbatch = [None, torch.tensor([-1]), None]  # MIR replays no class of the last batch.
        # With no epoch, this only fills the memory or takes the Fisher.
        strategy.train(next(self.experiences))
        if job["strategy"] == "ewc":  # Or it would take a new Fisher each time, which ours does not.
            parts[0].after_training_exp = lambda *_, **__: None
            for store in (parts[0].saved_params, parts[0].importances):
                store.update(dict.fromkeys(range(1, len(datasets)), store[0]))
        strategy.train_epochs = job["epochs"]
        model.register_forward_hook(lambda _, __, result: self.rows.append(len(result.logits)))

    def dataset(self, rows, episode):
        inputs, classes = self.wrapped.tensors(rows, episode)
        tasks = DataAttribute([0] * len(rows), "targets_task_labels", use_in_getitem=True)
        attributes = [DataAttribute(classes.tolist(), "targets"), tasks]
        return AvalancheDataset([torch.utils.data.TensorDataset(inputs, classes)], data_attributes=attributes)

    def play(self, updates):
        self.rows.clear()
        started = time.perf_counter()
        for _ in range(updates):
            self.strategy.train(next(self.experiences))
        return {"seconds": time.perf_counter() - started, "rows": sum(self.rows)}


if __name__ == "__main__":
    warnings.showwarning = lambda *_, **__: None  # Avalanche overrides filters, to warn of its own calls.
    serve(Loop)
