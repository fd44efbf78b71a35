"""L_cl = −log σ(β·(r_chosen − r_rejected)), where r = log p(reply) − log p_reference(reply).

This is "Direct Preference Optimization: Your Language Model is Secretly a Reward Model". A correction and the
reply that it corrects are a pair. A row without a rejected reply keeps the likelihood loss.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

import strategies
from strategies import Batch, Episode, Example, Loss, Output, Strategy
from strategies.rejected import rejected_rows

if TYPE_CHECKING:
    from torch import Tensor


class DPO(Strategy):
    """Direct preference optimisation: make each right reply likelier, and the reply that it beat less so."""

    name = "dpo"
    title = "direct preference optimisation"

    class Options(strategies.Options):
        beta: float = Field(0.1, gt=0)
        """How soon a pair counts as learned. A higher one stays nearer the reference. 0.1 is TRL's."""
        reference: Literal["previous", "base"] = "previous"
        """The reference model: the version that the update starts from, or the deployed one."""

    options: Options

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        losers = {row.key: row for row in rejected_rows(self.learner, episode)}
        self.rejected = {
            row: losers[row.key] for row in [*episode.errors, *episode.successes] if row.key in losers
        }
        # A pair from a log teaches even if this model's own reply was right.
        return [*rows, *(row for row in episode.successes if row in self.rejected and row not in rows)]

    def before_update(self, episode: Episode) -> None:
        rows = [*self.rejected, *self.rejected.values()]
        self.reference = dict(zip(rows, self.learner.logprobs(rows, self.options.reference), strict=True))

    def batch_losses(self, batch: Batch) -> list[Loss]:
        pairs = [(row, self.rejected[row]) for row in batch.rows if row in self.rejected]
        unpaired = [row for row in batch.rows if row not in self.rejected]
        return [
            Loss(pairs, self.pair_loss, 1 / len(batch.rows), dropout=False, reads_features=False),
            self.learner.likelihood(unpaired, len(unpaired) / len(batch.rows)),
        ]

    def pair_loss(self, pair: Sequence[Example], outputs: Sequence[Output]) -> Tensor:
        """Return the loss of a chosen and a rejected reply."""
        from torch.nn.functional import logsigmoid

        chosen, rejected = (
            out.logprob(row) - self.reference[row] for row, out in zip(pair, outputs, strict=True)
        )
        return -logsigmoid(self.options.beta * (chosen - rejected))

    def after_update(self, episode: Episode) -> None:
        self.rejected, self.reference = {}, {}
