"""A first version for a bare encoder, which stays as it is: only its head is fitted."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sim.core.samples import Sample
from strategies.svm import Features, fit_svm
from strategies.temperature import USUAL

if TYPE_CHECKING:  # Checking a config imports this module, and should not wait for torch.
    from torch import Tensor

COST = 4.0
"""The machines' C, for features of length 1."""


def fit_head(task: Any, samples: Sequence[Sample], folder: Path) -> None:
    """Fit the last layer of an opened `Classify` task's model to these samples, and save it in `folder`."""
    import torch

    classifier = task.language_model
    model = classifier.load_model().eval().requires_grad_(False)
    head = model.get_submodule(classifier.head)

    def inputs_of_head(batch: list[Any]) -> list[Tensor]:
        seen: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            classifier.classify(model, batch)
        # A decoder's head scores every token, and the last one counts.
        return [row if row.dim() == 1 else row[len(ids) - 1] for row, ids in zip(seen[0], batch, strict=True)]

    texts = [task.prompt_for(sample.query).ids for sample in samples]
    inputs = torch.stack(
        classifier.in_batches(texts, len, task.config.cluster.serve_tokens, inputs_of_head, model)
    )
    centre = inputs.mean(0) * (head.bias is not None)
    scale = (inputs - centre).norm(dim=1).mean().clamp(min=1e-6)

    labels = classifier.rows_of(classifier.labels)
    targets = torch.tensor([labels.row(sample.answers) for sample in samples])
    signs = 2.0 * torch.nn.functional.one_hot(targets, len(classifier.labels)) - 1
    features = Features.of_dense((inputs - centre) / scale)
    weights = fit_svm(features, signs, torch.full((len(signs),), COST), -torch.ones_like(signs))

    rows = weights.T / (scale * USUAL)
    head.weight.data[: len(rows)] = rows
    if head.bias is not None:
        head.bias.data[: len(rows)] = -rows @ centre
    classifier.save_model(model, folder)
