"""The decoding loop, which chooses a token for each unfinished reply of a batch at every step."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Literal, Protocol

import torch
from torch import Tensor

from cluster.training import collectives
from sim.models.base import Ids, Request


@dataclass
class Hypothesis:
    """The tokens of a reply that is being written."""

    request: Request
    banned: Sequence[Ids] = ()
    """Openings that the reply must not begin with."""
    ids: list[int] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] | None = None

    @cached_property
    def rng(self) -> Random:
        """The source of its own samples."""
        return Random(self.request.seed)


class Batch(Protocol):
    """Prompts that a model has read, with whatever it caches of them."""

    rows: list[int]
    """The rows that are still in the batch, in the order of `logits`."""
    logits: Tensor
    """The logits of each row's next token, of shape rows × vocabulary."""

    @property
    def waiting(self) -> Sized:
        """The rows whose prompts it has yet to read."""

    def advance(self, tokens: Mapping[int, int]) -> None:
        """Make a forward pass over one more token for each of these rows. The others may leave the batch."""


class OpenBatch(Batch, Protocol):
    """A batch that rows can join between tokens."""

    @property
    def waiting(self) -> deque[tuple[int, Ids]]:
        """The queue of rows, with their prompts. Each pass also reads as many of those as fit."""


def decode_steps(
    batch: Batch,
    hypotheses: Mapping[int, Hypothesis],
    append: Callable[[Hypothesis, int], None],
    lockstep: bool,
) -> Iterator[list[int]]:
    """Extend the hypotheses until all have ended, and yield after each step the rows that got a token.

    Args:
        batch: Their prompts, as the model has read them.
        hypotheses: Those of the batch's rows. More may be added, as rows join it.
        append: Adds a token to a hypothesis, and sets its `finish_reason` if that ends it.
        lockstep: Go on making forward passes until the hypotheses of all ranks have ended.
    """
    while True:
        chosen = choose(batch.logits, [hypotheses[row] for row in batch.rows])
        tokens = dict(zip(batch.rows, chosen, strict=True))
        extended = [row for row in tokens if not hypotheses[row].finish_reason]
        for row in extended:
            append(hypotheses[row], tokens[row])
        unfinished = {row: tokens[row] for row in extended if not hypotheses[row].finish_reason}
        yield extended
        has_work = bool(unfinished or batch.waiting)
        if not (any(collectives.all_gather(has_work)) if lockstep else has_work):
            return
        batch.advance(unfinished if has_work else tokens)


def choose(logits: Tensor, hypotheses: Sequence[Hypothesis]) -> list[int]:
    """Return each hypothesis's next token, given its row of `logits`, in which banned ones are masked."""
    for row, hypothesis in enumerate(hypotheses):
        for token in _banned_next(hypothesis.ids, hypothesis.banned):
            logits[row, token] = -torch.inf
    tokens = logits.argmax(1).tolist()
    for row, hypothesis in enumerate(hypotheses):
        if hypothesis.request.temperature:
            tokens[row] = _draw(logits[row], hypothesis.request.temperature, hypothesis.rng)
    return tokens


def _draw(logits: Tensor, temperature: float, rng: Random) -> int:
    """Sample an index from softmax(logits / temperature). The draw is `rng`'s, so any device repeats it."""
    cumulative = ((logits.double() - logits.max()) / temperature).exp().cumsum(0)
    return int(torch.searchsorted(cumulative, cumulative[-1] * (1 - rng.random())))


def _banned_next(so_far: list[int], openings: Sequence[Ids]) -> list[int]:
    """Return the tokens that would complete one of the banned openings."""
    return [last for *before, last in openings if before == so_far]


@dataclass(frozen=True)
class BanInBeams:
    """A logits processor for beam search, under which each row begins with none of its banned `openings`."""

    openings: Sequence[Sequence[Ids]]
    start: int
    """Where the reply begins in a row's tokens."""

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        beams = len(tokens) // len(self.openings)
        scores = scores.clone()
        for row, so_far in enumerate(tokens[:, self.start :].tolist()):
            scores[row, _banned_next(so_far, self.openings[row // beams])] = -torch.inf
        return scores


@dataclass(frozen=True)
class StopInBeams:
    """A stopping criterion for beam search, which ends each row once its reply so far `is_over`."""

    is_over: Callable[[Ids], bool]
    start: int
    """Where the reply begins in a row's tokens."""

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        replies = tokens[:, self.start :].tolist()
        return torch.tensor([self.is_over(reply) for reply in replies], device=tokens.device)
