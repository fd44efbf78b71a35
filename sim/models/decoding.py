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
from strategies.sampling import draw


@dataclass
class Hypothesis:
    """The tokens of a reply that is being written."""

    request: Request
    banned: Sequence[Ids] = ()
    """Openings that the reply must not begin with."""
    ids: list[int] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] | None = None
    logprobs: list[list[tuple[int, float]]] = field(default_factory=list)
    """If its request asks: at each step, the chosen token and its alternatives, with log-probabilities."""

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
        request = hypothesis.request
        if request.temperature:
            tokens[row] = draw(logits[row], request.temperature, request.top_p, hypothesis.rng)
    if any(hypothesis.request.alternatives is not None for hypothesis in hypotheses):
        _note_logprobs(logits, tokens, hypotheses)
    return tokens


def _note_logprobs(logits: Tensor, tokens: Sequence[int], hypotheses: Sequence[Hypothesis]) -> None:
    logprobs = logits.float().log_softmax(1)
    ids = torch.tensor(tokens, device=logits.device)[:, None]  # rows × (1 + alternatives)
    if most := max(hypothesis.request.alternatives or 0 for hypothesis in hypotheses):
        ids = torch.cat([ids, logprobs.topk(min(most, logits.shape[1])).indices], 1)
    for hypothesis, row_ids, values in zip(
        hypotheses, ids.tolist(), logprobs.gather(1, ids).tolist(), strict=True
    ):
        wanted = hypothesis.request.alternatives
        if wanted is not None and not hypothesis.finish_reason:
            hypothesis.logprobs.append(list(zip(row_ids, values, strict=True))[: 1 + wanted])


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
