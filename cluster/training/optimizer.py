"""Clipping, weight decay and the optimiser, on one rank's shard."""

import math
from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cluster.config import UpdateConfig
from cluster.errors import DivergedError
from cluster.training.layout import Layout

BLOCK_ELEMENTS = 2**24
Groups = dict[tuple[bool, bool], list[slice]]
"""Places in a block, by whether their weights decay and whether they are the head's."""


class ShardOptimizer:
    """AdamW or SGD on one rank's shard.

    It goes block by block, so that copies are few, and none is as large as the shard.
    """

    def __init__(
        self, weights: Tensor, layout: Layout, config: UpdateConfig, offload: bool, head: str | None
    ) -> None:
        self.weights, self.layout, self.config = weights, layout, config
        self.home = torch.device("cpu") if offload else weights.device
        """Where the moments lie between steps."""
        self.steps = 0
        self.moments: dict[str, Tensor] = {}
        self._blocks = _blocks(layout, head)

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
        for start, groups in self._blocks.items():
            block = slice(start, start + BLOCK_ELEMENTS)
            stored = [tensor[block] for tensor in (self.weights, *self.moments.values())]
            moved = [tensor.to(self.weights.device, copy=still is not None) for tensor in stored]
            clipped = gradient[block] if scale is None else gradient[block] * scale
            for (decays, is_head), places in groups.items():
                rate = lr / config.lr * config.head_lr if is_head and config.head_lr else lr
                lists = [[tensor[place] for place in places] for tensor in (clipped, *moved)]
                self._move(lists, rate, config.weight_decay * decays)
            for old, new in zip(stored, moved, strict=True):
                if new is not old:
                    old.copy_(new if still is None else torch.where(still[block], old.to(new.device), new))
        self.steps += 1

    def _move(self, lists: list[list[Tensor]], lr: float, decay: float) -> None:
        """Step several tensors in one call, given the lists of their gradients, weights and moments."""
        gradients, weights, *moments = lists
        if self.config.optimizer == "sgd":
            torch._foreach_mul_(weights, 1 - lr * decay)
            torch._foreach_sub_(weights, gradients, alpha=lr)
            return
        means, squares = moments
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            list(torch.full((len(weights),), float(self.steps), device=self.weights.device)),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def _blocks(layout: Layout, head: str | None) -> dict[int, Groups]:
    """Return each block's groups, by where the block starts in the shard."""
    blocks: dict[int, Groups] = defaultdict(lambda: defaultdict(list))
    for segment in layout.segments:
        first, stop = segment.in_shard.start, segment.in_shard.stop
        if first == stop:
            continue
        kind = len(segment.shape) > 1, segment.name.rpartition(".")[0] == head
        for start in range(first - first % BLOCK_ELEMENTS, stop, BLOCK_ELEMENTS):
            blocks[start][kind].append(slice(max(first - start, 0), stop - start))
    return blocks
