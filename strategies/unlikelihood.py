"""L_cl = the likelihood loss of liked replies and corrections − λ·log(1 − p(rejected reply)).

The second term is that of "Neural Text Generation with Unlikelihood Training", on whole replies. For a
classifier, it is the loss of a negative label. Each term is weighted by its share of the batch's rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

import strategies
from strategies import Batch, Episode, Example, Loss, Output, Strategy
from strategies.rejected import rejected_rows

if TYPE_CHECKING:
    from torch import Tensor

SUREST = -1e-6
"""The highest log-probability that counts, so that the loss of a certain reply is finite."""


class Unlikelihood(Strategy):
    """Unlikelihood training: learn from liked replies, and take rejected ones as negative labels."""

    name = "unlikelihood"
    title = "learning from thumbs-up, with thumbs-down as negative labels"

    class Options(strategies.Options):
        lam: float = Field(1.0, ge=0)
        """The weight of a rejected reply, where a liked one has 1."""

    options: Options

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        self.rejected = rejected_rows(self.learner, episode)
        return list(dict.fromkeys([*rows, *episode.successes, *self.rejected]))

    def batch_losses(self, batch: Batch) -> list[Loss]:
        rejected = [row for row in batch.rows if row in self.rejected]
        liked = [row for row in batch.rows if row not in self.rejected]
        return [
            self.learner.likelihood(liked, len(liked) / len(batch.rows)),
            Loss.of_rows(rejected, self.row_loss, self.options.lam / len(batch.rows), reads_features=False),
        ]

    def row_loss(self, row: Example, output: Output) -> Tensor:
        """Return −log(1 − p) of a rejected reply."""
        logprob = output.logprob(row)
        # A shift and no clamp, which would leave the surest mistakes without a gradient.
        bounded = logprob - (logprob.detach() - SUREST).clamp(min=0)
        return -(-bounded.expm1()).log()

    def after_update(self, episode: Episode) -> None:
        self.rejected = []
