from collections.abc import Sequence

from torch import Tensor

from strategies import Batch, Episode, Example, Loss, Output, Strategy


class Unlikelihood(Strategy):
    """Train on −log p of each right answer, and on −log(1 − p) of each reply that users rejected."""

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        self.rejected = [
            self.learner.encode(feedback.query, feedback.rejected)
            for feedback in episode.feedback
            if feedback.query and feedback.rejected is not None
        ]
        return [*rows, *self.rejected]

    def batch_losses(self, batch: Batch) -> list[Loss]:
        right = [row for row in batch.rows if row not in self.rejected]
        wrong = [row for row in batch.rows if row in self.rejected]
        return [
            self.learner.likelihood(right, weight=len(right) / len(batch.rows)),
            Loss.of_rows(wrong, unlikelihood, weight=1 / len(batch.rows)),
        ]


def unlikelihood(row: Example, output: Output) -> Tensor:
    return -(1 - output.logprob(row).exp()).clamp(min=1e-6).log()
