"""Clipping, weight decay and the optimiser, on one rank's shard."""

import math

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cluster.config import UpdateConfig
from cluster.errors import DivergedError
from cluster.layout import Layout


class ShardOptimizer:
    """AdamW or SGD on one rank's shard.

    It goes tensor by tensor, so that no copy is as large as the shard.
    """

    def __init__(
        self, weights: Tensor, layout: Layout, config: UpdateConfig, offload: bool, head: str | None
    ) -> None:
        self.weights, self.layout, self.config, self._head = weights, layout, config, head
        self.home = torch.device("cpu") if offload else weights.device
        """Where the moments lie between steps."""
        self.steps = 0
        self.moments: dict[str, Tensor] = {}

    def step(self, gradient: Tensor, frozen: Tensor | None, lr: float) -> None:
        """Clip `gradient` and take one step.

        Elements where `frozen` is not 0 keep their weight and moments, and take no part in clipping.
        """
        config = self.config
        if config.optimizer == "adamw" and not self.moments:
            self.moments = {
                name: torch.zeros(self.layout.size, device=self.home) for name in ("mean", "square")
            }
        still = None if frozen is None else frozen != 0
        if still is not None:
            gradient = gradient.masked_fill(still, 0)
        norm = self.layout.tensor_sums(gradient, gradient).sum().sqrt().item()
        if not math.isfinite(norm):
            raise DivergedError("the gradient, with its penalties and rules, is not finite")
        scale = config.clip / norm if config.clip is not None and norm > config.clip else None
        for segment in self.layout.segments:
            place, decay = segment.in_shard, config.weight_decay * (len(segment.shape) > 1)
            stored = [tensor[place] for tensor in (self.weights, *self.moments.values())]
            moved = [tensor.to(self.weights.device, copy=still is not None) for tensor in stored]
            is_head = segment.name.rpartition(".")[0] == self._head
            rate = lr / config.lr * config.head_lr if is_head and config.head_lr else lr
            self._move(moved, gradient[place] if scale is None else gradient[place] * scale, rate, decay)
            for old, new in zip(stored, moved, strict=True):
                if new is not old:
                    old.copy_(new if still is None else torch.where(still[place], old.to(new.device), new))
        self.steps += 1

    def _move(self, state: list[Tensor], gradient: Tensor, lr: float, decay: float) -> None:
        if self.config.optimizer == "sgd":
            state[0].mul_(1 - lr * decay).sub_(gradient, alpha=lr)
        elif len(gradient):
            weights, mean, square = state
            adamw(
                [weights],
                [gradient],
                [mean],
                [square],
                [],
                [torch.full((), float(self.steps), device=gradient.device)],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
