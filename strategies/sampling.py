"""A client's wishes for how its reply is chosen, and the probabilities of what was chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor


@dataclass(frozen=True)
class Sampling:
    """How the reply to one query is chosen.

    Args:
        temperature: 0 takes the likeliest token, and any higher value samples.
        top_p: Sample only among the likeliest tokens that together have this probability.
        seed: Sampling depends on this alone, and not on the other queries of the batch.
        alternatives: How many of the likeliest tokens to report beside each one that is chosen.
    """

    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    alternatives: int = 0


class Token(NamedTuple):
    """A token of a reply, or a label, with the model's log-probability of it at a temperature of 1."""

    text: str
    logprob: float
    alternatives: tuple[tuple[str, float], ...] = ()
    """The likeliest texts in its place, each with its log-probability."""


def draw(logits: Tensor, temperature: float, top_p: float, rng: Random) -> int:
    """Sample an index from softmax(logits / temperature). The draw is `rng`'s, so any device repeats it."""
    import torch

    weights = ((logits.double() - logits.max()) / temperature).exp()
    if top_p < 1:
        ordered, order = weights.sort(descending=True, stable=True)
        is_beyond = ordered.cumsum(0)[:-1] >= top_p * ordered.sum()
        weights[order[1:][is_beyond]] = 0
    cumulative = weights.cumsum(0)
    return int(torch.searchsorted(cumulative, cumulative[-1] * (1 - rng.random())))


def choose_label(logits: Tensor, labels: Sequence[str], sampling: Sampling) -> Token:
    """Return the likeliest label or a sampled one, given a logit for each."""
    if sampling.temperature:
        chosen = draw(logits, sampling.temperature, sampling.top_p, Random(sampling.seed))
    else:
        chosen = int(logits.argmax())
    logprobs = logits.float().log_softmax(0).tolist()
    ranked = sorted(zip(labels, logprobs, strict=True), key=lambda pair: -pair[1])
    return Token(labels[chosen], logprobs[chosen], tuple(ranked[: sampling.alternatives]))
