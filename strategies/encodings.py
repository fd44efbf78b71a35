"""What a classifier's f_0 makes of texts, for a head to read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from strategies.state import savable

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

ABSTENTION = ""
"""The label of the examples without an answer."""


@savable
@dataclass(frozen=True)
class Encodings:
    """The frozen features of some texts, on the CPU."""

    embeddings: Tensor
    """A row of length 1 for each text: f_0's last hidden states, pooled as its encoder was trained to."""
    probabilities: Tensor
    """A row for each text, and a column for each of `labels`."""
    labels: tuple[str, ...]
    """f_0's labels. The abstention is the empty text."""
    ngrams: Tensor
    """A key for each distinct token, pair of tokens and triple of characters, one text after another."""
    ngram_counts: Tensor
    """How many of those each text has."""

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def ngram_rows(self) -> Tensor:
        """The number of the text that each of `ngrams` belongs to."""
        import torch

        return torch.repeat_interleave(self.ngram_counts)

    def joined(self, other: Encodings) -> Encodings:
        """Return these texts, and then the other's."""
        import torch

        return Encodings(
            embeddings=torch.cat([self.embeddings, other.embeddings]),
            probabilities=torch.cat([self.probabilities, other.probabilities]),
            labels=self.labels,
            ngrams=torch.cat([self.ngrams, other.ngrams]),
            ngram_counts=torch.cat([self.ngram_counts, other.ngram_counts]),
        )

    def where(self, is_kept: Tensor) -> Encodings:
        """Return the texts for which `is_kept` is true."""
        return Encodings(
            embeddings=self.embeddings[is_kept],
            probabilities=self.probabilities[is_kept],
            labels=self.labels,
            ngrams=self.ngrams[is_kept[self.ngram_rows]],
            ngram_counts=self.ngram_counts[is_kept],
        )
