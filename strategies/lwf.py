"""L = L_cl + λ·KL(f_(t−1) ‖ f), as a mean over the target tokens of inputs that were not errors.

This is "Learning without Forgetting". The tokens beyond the top k of f_(t−1) count as one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

import strategies
from strategies import Batch, Episode, Example, Loss, Output, Strategy

if TYPE_CHECKING:
    from torch import Tensor

IMPOSSIBLE = -1e9
"""The logit of a token that is left out. It is finite, so that an empty rest has a gradient of 0."""


class LwF(Strategy):
    """Learning without forgetting: keep the last version's outputs on inputs that were not errors."""

    name = "lwf"
    title = "learning without forgetting"
    vectors = 1

    class Options(strategies.Options):
        lam: float = Field(1.0, ge=0)
        """The penalty's weight. A higher one forgets less, and learns less."""
        size: int = Field(32, ge=1)
        """Inputs for each update: the episode's successes, and upstream ones if those are too few."""
        top_k: int = Field(64, ge=1)
        """How many of the last version's likeliest tokens are told apart at each position."""

    options: Options

    def before_update(self, episode: Episode) -> None:
        # By ids, and not by `key`: the model cannot keep one answer and learn another for the same ids.
        corrected = {row.inputs for row in episode.errors}
        size = self.options.size
        drawn = self.rng.sample(episode.successes, min(size, len(episode.successes)))
        drawn += self.rng.sample(self.upstream, min(size, len(self.upstream)))
        rows = [row for row in drawn if row.inputs not in corrected][:size] if corrected else []
        self.teacher = dict(zip(rows, self.learner.measure(rows, self.top_tokens), strict=True))

    def added_losses(self, batch: Batch) -> list[Loss]:
        rows = batch.share(list(self.teacher))
        if not rows:
            return []
        token_count = sum(len(row.targets) for row in rows)
        return [Loss.of_rows(rows, self.divergence, self.options.lam / token_count, reads_features=False)]

    def divergence(self, row: Example, output: Output) -> Tensor:
        """Return the KL from the last version's outputs, summed over the row's target tokens."""
        tokens, before = (stored.to(output.logits.device) for stored in self.teacher[row])
        return (before.exp() * (before - log_probabilities(output.logits, tokens))).sum()

    def after_update(self, episode: Episode) -> None:
        self.teacher = {}

    def top_tokens(self, output: Output) -> tuple[Tensor, Tensor]:
        """Return the `top_k` tokens at each position, and the `log_probabilities` of those, on the CPU."""
        tokens = output.logits.topk(min(self.options.top_k, output.logits.shape[1])).indices
        return tokens.cpu(), log_probabilities(output.logits, tokens).cpu()


def log_probabilities(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return log p at each position: of each of `tokens`, and then of all the others together."""
    import torch

    rest = logits.float().scatter(1, tokens, IMPOSSIBLE).logsumexp(1, keepdim=True)
    return torch.cat([logits.float().gather(1, tokens), rest], dim=1).log_softmax(1)
