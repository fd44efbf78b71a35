"""Clipping, weight decay and the optimiser, on one rank's shard."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cluster.config import UpdateConfig
from cluster.errors import DivergedError
from cluster.training.layout import Layout, Segment

BLOCK_ELEMENTS = 2**24
"""How much of the shard is copied at a time, where a step must copy: under a mask, or with offload."""
STREAMS = 3
"""With offload, one block's moments arrive on the GPU while another's step and a third's leave."""


class Kind(NamedTuple):
    """What decides how a weight is stepped."""

    decays: bool
    is_head: bool


@dataclass
class Block:
    """A part of the shard, which consists of runs of weights that are of one kind."""

    place: slice
    sizes: list[int] = field(default_factory=list)
    """The length of each run, and of any padding between them."""
    runs: dict[Kind, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The indices in `sizes` of each kind's runs."""


class ShardOptimizer:
    """AdamW or SGD on one rank's shard, in one call for each kind of weight."""

    def __init__(
        self, weights: Tensor, layout: Layout, config: UpdateConfig, offload: bool, head: str | None
    ) -> None:
        self.weights, self.layout, self.config = weights, layout, config
        self._offloads, self._head = offload, head
        self.steps = 0
        self.moments: dict[str, Tensor] = {}

    def at_home(self, moment: Tensor) -> Tensor:
        """Return a moment where it lies between steps. A GPU can copy pinned memory while it computes."""
        if not self._offloads:
            return moment.to(self.weights.device)
        home = torch.empty(self.layout.size, pin_memory=self.weights.device.type == "cuda")
        return home.copy_(moment)

    def step(self, gradient: Tensor, frozen: Tensor | None, lr: float, consumes: bool) -> None:
        """Clip a gradient and take one step.

        Args:
            gradient: This rank's shard of it.
            frozen: Where it is not 0, weights and moments stay as they are, and take no part in clipping.
            lr: The learning rate.
            consumes: Whether `gradient` may be changed, which saves a copy.
        """
        config = self.config
        if config.optimizer == "adamw" and not self.moments:
            self.moments = {name: self.at_home(torch.zeros_like(self.weights)) for name in ("mean", "square")}
        still = None if frozen is None else frozen != 0
        if still is not None:
            gradient, consumes = gradient.masked_fill(still, 0), True
        norm = math.sqrt(self.layout.total(gradient, gradient))
        if not math.isfinite(norm):
            raise DivergedError("the gradient, with its penalties and rules, is not finite")
        if config.clip is not None and norm > config.clip:
            gradient = torch.mul(gradient, config.clip / norm, out=gradient if consumes else None)
        if self._offloads:
            self._step_in_streams(gradient, still, lr)
        else:
            for block in self._whole_shard if still is None else self._small_blocks:
                self._step_block(block, gradient, still, lr)
        self.steps += 1

    def _step_in_streams(self, gradient: Tensor, still: Tensor | None, lr: float) -> None:
        device = torch.get_device_module(self.weights.device)
        for stream in self._streams:
            stream.wait_stream(device.current_stream())
        for block, stream in zip(self._small_blocks, cycle(self._streams)):
            with device.stream(stream):
                self._step_block(block, gradient, still, lr)
        device.synchronize()

    def _step_block(self, block: Block, gradient: Tensor, still: Tensor | None, lr: float) -> None:
        config, device = self.config, self.weights.device
        stored = [tensor[block.place] for tensor in (self.weights, *self.moments.values())]
        before = [tensor.to(device, non_blocking=True) for tensor in stored]
        after = before if still is None else [tensor.clone() for tensor in before]
        runs = [tensor.split(block.sizes) for tensor in (gradient[block.place], *after)]
        for kind, indices in block.runs.items():
            rate = lr / config.lr * config.head_lr if kind.is_head and config.head_lr else lr
            lists = [[of_tensor[index] for index in indices] for of_tensor in runs]
            self._move(lists, rate, config.weight_decay if kind.decays else 0.0)
        for home, old, new in zip(stored, before, after, strict=True):
            if new is not home:
                kept = new if still is None else torch.where(still[block.place], old, new)
                home.copy_(kept, non_blocking=True)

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

    @cached_property
    def _streams(self) -> list[torch.Stream]:
        return [torch.get_device_module(self.weights.device).Stream() for _ in range(STREAMS)]

    @cached_property
    def _whole_shard(self) -> list[Block]:
        return self._blocks(self.layout.size)

    @cached_property
    def _small_blocks(self) -> list[Block]:
        return self._blocks(BLOCK_ELEMENTS)

    def _blocks(self, size: int) -> list[Block]:
        """Cut the shard into blocks of at most `size` elements."""
        blocks: list[Block] = []
        for place, kind in self.layout.runs(self._kind):
            for start in range(place.start, place.stop, size):
                stop = min(start + size, place.stop)
                if not blocks or stop - blocks[-1].place.start > size:
                    blocks.append(Block(slice(start, start)))
                block = blocks[-1]
                if start > block.place.stop:
                    block.sizes.append(start - block.place.stop)
                block.runs[kind].append(len(block.sizes))
                block.sizes.append(stop - start)
                block.place = slice(block.place.start, stop)
        return blocks

    def _kind(self, segment: Segment) -> Kind:
        return Kind(decays=len(segment.shape) > 1, is_head=segment.name.rpartition(".")[0] == self._head)
