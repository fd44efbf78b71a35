"""The KL from an earlier version's outputs, of which only the likeliest tokens are kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

IMPOSSIBLE = -1e9
"""The logit of a token that is left out. It is finite, so that an empty rest has a gradient of 0."""

TopTokens = tuple["Tensor", "Tensor"]
"""The likeliest tokens at each position, and log p of each and then of all the others together."""


def top_tokens(logits: Tensor, count: int) -> TopTokens:
    """Return what is kept of some logits, on the CPU."""
    tokens = logits.topk(min(count, logits.shape[1])).indices
    return tokens.cpu(), _log_probabilities(logits, tokens).cpu()


def divergence(earlier: TopTokens, logits: Tensor) -> Tensor:
    """Return KL(earlier ‖ softmax(logits)), summed over the positions. The other tokens count as one."""
    tokens, before = (stored.to(logits.device) for stored in earlier)
    return (before.exp() * (before - _log_probabilities(logits, tokens))).sum()


def _log_probabilities(logits: Tensor, tokens: Tensor) -> Tensor:
    import torch

    rest = logits.float().scatter(1, tokens, IMPOSSIBLE).logsumexp(1, keepdim=True)
    return torch.cat([logits.float().gather(1, tokens), rest], dim=1).log_softmax(1)
