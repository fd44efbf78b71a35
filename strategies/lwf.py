"""L = L_cl + λ·KL(f_(t−1) ‖ f), as a mean over the target tokens of inputs that were not errors.

This is "Learning without Forgetting". The tokens beyond the top k of f_(t−1) count as one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

import strategies
from strategies import Batch, Episode, Example, Loss, Output, Strategy
from strategies.divergence import divergence, top_tokens

if TYPE_CHECKING:
    from torch import Tensor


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
        found = self.learner.measure(rows, lambda output: top_tokens(output.logits, self.options.top_k))
        self.teacher = dict(zip(rows, found, strict=True))

    def added_losses(self, batch: Batch) -> list[Loss]:
        rows = batch.share(list(self.teacher))
        if not rows:
            return []
        token_count = sum(len(row.targets) for row in rows)
        return [Loss.of_rows(rows, self.divergence, self.options.lam / token_count, reads_features=False)]

    def divergence(self, row: Example, output: Output) -> Tensor:
        """Return the KL from the last version's outputs, summed over the row's target tokens."""
        return divergence(self.teacher[row], output.logits)

    def after_update(self, episode: Episode) -> None:
        self.teacher = {}
