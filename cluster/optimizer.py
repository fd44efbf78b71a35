"""Clipping, weight decay and the optimiser, on one rank's shard."""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam

from cluster.config import UpdateConfig
from cluster.errors import DivergedError
from cluster.layout import Layout


class ShardOptimizer:
    def __init__(self, weights: Tensor, layout: Layout, config: UpdateConfig) -> None:
        self.weights, self.layout, self.config = weights, layout, config
        self.steps = 0
        self.moments: dict[str, Tensor] = {}
        self._decayed = [weights[part.in_shard] for part in layout.segments if len(part.shape) > 1]

    def step(self, gradient: Tensor, frozen: Tensor | None, lr: float) -> None:
        """Elements where `frozen` is not 0 keep their weight and moments, and take no part in clipping."""
        if self.config.optimizer == "adamw" and not self.moments:
            self.moments = {name: torch.zeros_like(self.weights) for name in ("mean", "square")}
        if frozen is None:
            self._move(gradient, lr)
            return
        still = frozen != 0
        tensors = [self.weights, *self.moments.values()]
        before = [tensor.clone() for tensor in tensors]
        self._move(gradient.masked_fill(still, 0), lr)
        for tensor, kept in zip(tensors, before, strict=True):
            torch.where(still, kept, tensor, out=tensor)

    def _move(self, gradient: Tensor, lr: float) -> None:
        config = self.config
        norm = self.layout.tensor_sums(gradient, gradient).sum().sqrt().item()
        if not math.isfinite(norm):
            raise DivergedError("the gradient, with its penalties and rules, is not finite")
        if config.clip is not None and norm > config.clip:
            gradient = gradient * (config.clip / norm)
        if config.weight_decay:
            for weights in self._decayed:
                weights.mul_(1 - lr * config.weight_decay)
        if config.optimizer == "sgd":
            self.weights.sub_(gradient, alpha=lr)
        else:
            self._adam(gradient, lr)
        self.steps += 1

    def _adam(self, gradient: Tensor, lr: float) -> None:
        adam(
            [self.weights],
            [gradient],
            [self.moments["mean"]],
            [self.moments["square"]],
            [],
            [torch.tensor(float(self.steps), device=gradient.device)],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
