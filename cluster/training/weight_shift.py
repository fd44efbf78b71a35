"""How far training has moved each tensor from f_0's."""

from typing import Any

import torch

from cluster.training import collectives
from cluster.training.inference import InferenceLearner
from cluster.training.layout import Layout


def weight_shift(learner: InferenceLearner) -> list[dict[str, Any]]:
    """Return a row for each trainable tensor. Every rank calls this, and compares its own part."""
    if not learner.task.language_model.has_weights:
        return []
    model = learner.task.pretrained.load_mapped()
    initial = {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
    shapes, device = {name: weights.shape for name, weights in initial.items()}, torch.device(learner.device)
    layout = learner.shards or Layout(shapes, 3, learner.rank, learner.world_size, device)
    parts = []
    for segment in layout.segments:
        first = segment.of(initial).to(device, torch.float32)
        shift = (learner.engine.weights[segment.in_shard] if learner.shards else first) - first
        parts.append(torch.stack([first.square().sum(), shift.square().sum(), shift.abs().sum()]))
    sums = collectives.all_sum(torch.stack(parts).double())
    return [
        {
            "parameter": name,
            "size": shape.numel(),
            "initial_norm": initial_square**0.5,
            "shift_norm": shift_square**0.5,
            "mean_shift": total / shape.numel(),
        }
        for (name, shape), (initial_square, shift_square, total) in zip(
            shapes.items(), sums.tolist(), strict=True
        )
    ]
