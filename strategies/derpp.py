"""L = L_cl + α·mean((z − z_stored)²) + β·L_ft, with the last two terms on separate draws from memory.

This is DER++, from "Dark Experience for General Continual Learning: a Strong, Simple Baseline". Only the top
k logits z of each target token are stored.
"""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING

from pydantic import Field

from strategies import Batch, Episode, Example, Loss, MemoryOptions, MemoryStrategy, Output

if TYPE_CHECKING:
    from torch import Tensor


class DERpp(MemoryStrategy):
    """DER++: replay old examples, with their labels and with the logits that the model once gave them."""

    name = "derpp"
    title = "DER++"
    vectors = 3

    class Options(MemoryOptions):
        alpha: float = Field(0.1, ge=0)
        """The weight of the mean squared error between present and stored logits."""
        beta: float = Field(1.0, ge=0)
        """The weight of the loss on replayed labels."""
        top_k: int = Field(16, ge=1)
        """Logits stored for each target token."""

    options: Options

    def start(self) -> None:
        super().start()
        self.stored: dict[Example, tuple[Tensor, Tensor]] = {}
        self.store_logits()

    def added_losses(self, batch: Batch) -> list[Loss]:
        size = ceil(self.options.replay_size / batch.count)
        matched = self.memory.draw(size, self.rng)
        labelled = self.memory.draw(size, self.rng)
        if not matched:
            return []
        logit_count = sum(self.stored[row][0].numel() for row in matched)
        return [
            Loss.of_rows(matched, self.logit_error, self.options.alpha / logit_count, reads_features=False),
            self.learner.likelihood(labelled, self.options.beta),
        ]

    def logit_error(self, row: Example, output: Output) -> Tensor:
        """Return the summed squared error between the row's present and stored logits."""
        values, tokens = (stored.to(output.logits.device) for stored in self.stored[row])
        return (output.logits.gather(1, tokens) - values).square().sum()

    def after_update(self, episode: Episode) -> None:
        super().after_update(episode)
        self.store_logits()

    def store_logits(self) -> None:
        """Record the logits of rows that are new to the memory, and drop those of rows that left it."""
        new = [row for row in self.memory.rows if row not in self.stored]
        known = self.stored | dict(zip(new, self.learner.measure(new, self.top_logits), strict=True))
        self.stored = {row: known[row] for row in self.memory.rows}

    def top_logits(self, output: Output) -> tuple[Tensor, Tensor]:
        """Return the `top_k` largest logits at each target token and their token ids, on the CPU."""
        values, tokens = output.logits.topk(min(self.options.top_k, output.logits.shape[1]))
        return values.cpu(), tokens.cpu()
