"""Avalanche's strategies on the plain loop's classifier. It runs in an environment of its own."""

import time
import warnings

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.training import Naive, plugins
from plain import column, load, parameter_groups, serve, stack
from torch.nn.functional import pad


class Classifier(torch.nn.Module):
    """Avalanche passes rows of one width, so each batch is cut to its longest."""

    def __init__(self, model, job):
        super().__init__()
        self.model, self.job = model, job

    def named_parameters(self, *arguments, **named):
        """Hide the frozen weights, on which Avalanche's MIR would fail and its EWC would waste time."""
        return (
            (name, weights)
            for name, weights in super().named_parameters(*arguments, **named)
            if weights.requires_grad
        )

    def tensors(self, rows):
        ids = stack(column(rows, "inputs"), 0)
        labels = torch.tensor([row["targets"][0] for row in rows])
        return pad(ids, (0, self.job["input_tokens"] - ids.shape[1])), labels

    def forward(self, ids):
        ids = ids[:, : (ids != 0).sum(1).max()]
        return self.model(input_ids=ids, attention_mask=ids != 0).logits[:, : self.job["labels"]]


class Loop:
    def __init__(self, job):
        model = load(job).model
        self.wrapped = Classifier(model, job)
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
            criterion=torch.nn.CrossEntropyLoss(),
            train_mb_size=job["batch_size"],
            train_epochs=0,
            plugins=parts,
            evaluator=plugins.EvaluationPlugin(loggers=[]),
        )
        memory = job["memory"][: 1 if job["strategy"] == "ewc" else None]
        datasets = [self.dataset(rows) for rows in (memory, *job["updates"])]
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

    def dataset(self, rows):
        inputs, classes = self.wrapped.tensors(rows)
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
