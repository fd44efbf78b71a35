"""L_cl = the mean of w·(1 − σ(β·(r − z))) for liked replies, and of w′·(1 − σ(β·(z − r))) for rejected ones.

r = log p(reply) − log p_reference(reply). z estimates the KL from the reference: it is the batch's mean r on
replies to other queries, at least 0, and has no gradient. This is "KTO: Model Alignment as Prospect Theoretic
Optimization". A correction counts as a liked reply.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from pydantic import Field

import strategies
from strategies import Batch, Episode, Example, Loss, Output, Strategy
from strategies.rejected import rejected_rows

if TYPE_CHECKING:
    from torch import Tensor


class KTO(Strategy):
    """Kahneman-Tversky optimisation: make liked replies likelier and rejected ones less so, without pairs."""

    name = "kto"
    title = "learning from thumbs-up and thumbs-down"

    class Options(strategies.Options):
        beta: float = Field(0.1, gt=0)
        """How soon a reply counts as learned. A higher one stays nearer the reference. 0.1 is TRL's."""
        rejected_weight: float | None = Field(None, ge=0)
        """A rejected reply's weight, where a liked one has 1; null for both kinds to weigh alike in all."""
        reference: Literal["previous", "base"] = "previous"
        """The reference model: the version that the update starts from, or the deployed one."""
        kl: bool = True
        """Estimate the KL from the reference. `false` takes it for 0, and saves a forward pass a step."""

    options: Options

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        self.liked = list(dict.fromkeys([*rows, *episode.successes]))
        self.rejected = rejected_rows(self.learner, episode)
        return [*self.liked, *self.rejected]

    def before_update(self, episode: Episode) -> None:
        rows = [*self.liked, *self.rejected]
        # As in TRL, each query is joined to the reply of the row before it.
        self.mismatched = {
            row: replace(row, targets=rows[place - 1].targets)
            for place, row in enumerate(rows if self.options.kl else ())
        }
        rows += self.mismatched.values()
        self.reference = dict(zip(rows, self.learner.logprobs(rows, self.options.reference), strict=True))

    def batch_losses(self, batch: Batch) -> list[Loss]:
        liked = [(row,) for row in batch.rows if row in self.liked]
        rejected = [(row,) for row in batch.rows if row in self.rejected]
        others = [row for row in batch.rows if row not in self.reference]  # A later part has added them.
        kl, size = self.kl(batch.rows), len(batch.rows)
        return [
            Loss(liked, partial(self.row_loss, 1, kl), 1 / size, dropout=False, reads_features=False),
            Loss(
                rejected,
                partial(self.row_loss, -1, kl),
                self.rejected_weight / size,
                dropout=False,
                reads_features=False,
            ),
            self.learner.likelihood(others, len(others) / size),
        ]

    def row_loss(self, sign: int, kl: float, rows: Sequence[Example], outputs: Sequence[Output]) -> Tensor:
        """Return the loss of one reply. `sign` is 1 if it was liked, and −1 if it was rejected."""
        reward = outputs[0].logprob(rows[0]) - self.reference[rows[0]]
        return 1 - (sign * self.options.beta * (reward - kl)).sigmoid()

    def kl(self, rows: Sequence[Example]) -> float:
        """Return z for a batch."""
        mismatched = [self.mismatched[row] for row in rows if row in self.mismatched]
        now = zip(mismatched, self.learner.logprobs(mismatched), strict=True)
        return max(0.0, fmean([logprob - self.reference[row] for row, logprob in now] or [0.0]))

    @property
    def rejected_weight(self) -> float:
        """w′: the option, or else the ratio of this update's liked replies to its rejected ones."""
        if self.options.rejected_weight is not None:
            return self.options.rejected_weight
        return len(self.liked) / len(self.rejected) if self.liked and self.rejected else 1.0

    def after_update(self, episode: Episode) -> None:
        self.liked, self.rejected, self.mismatched, self.reference = [], [], {}, {}
