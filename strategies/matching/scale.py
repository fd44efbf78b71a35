"""A common scale for the cosines of all sentence encoders.

Unrelated texts have a cosine near 0 under one encoder, and near 0.8 under another. So each encoder embeds the
same few pairs of texts, and its cosines are mapped to those that the default encoder gives these pairs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

PARAPHRASES = (
    ("When does the museum open?", "What time does the museum open its doors?"),
    ("The parcel left the warehouse yesterday.", "The package was sent from the warehouse yesterday."),
    ("Who painted this portrait?", "Which artist made this portrait?"),
    ("Boil the rice for ten minutes.", "Cook the rice in boiling water for ten minutes."),
    ("How tall is the lighthouse?", "What is the height of the lighthouse?"),
    ("Bees make honey from nectar.", "Honey is produced by bees out of nectar."),
    ("my laptop will not start", "my notebook computer does not boot"),
    ("The match was called off because of snow.", "Snow caused the game to be cancelled."),
    ("Where can I park my bicycle?", "Is there a place to leave my bike?"),
    ("a large brown dog", "a big dog with brown fur"),
    ("Why did the empire collapse?", "What caused the fall of the empire?"),
    ("Interest is paid once a year.", "You receive interest annually."),
    ("Can children attend the concert?", "Are kids allowed at the concert?"),
    ("She teaches chemistry at a school.", "She is a school chemistry teacher."),
    ("What does this word mean?", "What is the definition of this word?"),
    ("the capital of Portugal", "Portugal's capital city"),
)
TEXTS = [text for pair in PARAPHRASES for text in pair]
LEAST_GAP = 1e-3


@dataclass(frozen=True)
class Scale:
    """An encoder's mean cosine between unrelated texts, and between paraphrases."""

    unrelated: float
    paraphrased: float

    @classmethod
    def fitted(cls, embeddings: Tensor) -> Self:
        """Return the scale of the encoder that gives these embeddings of `TEXTS`."""
        cosines = (embeddings[0::2] @ embeddings[1::2].T).double()
        count, paired = len(cosines), cosines.trace().item()
        unrelated = (cosines.sum().item() - paired) / (count * (count - 1))
        # An encoder that tells nothing apart still needs a scale that rises.
        unrelated = min(round(unrelated, 3), 1 - 2 * LEAST_GAP)
        return cls(unrelated, min(max(round(paired / count, 3), unrelated + LEAST_GAP), 1 - LEAST_GAP))

    def converted(self, cosines: Any, to: Scale) -> Any:
        """Map a cosine, or an array of them, to another scale, linearly between the means."""
        import numpy as np

        return np.interp(
            cosines, (-1, self.unrelated, self.paraphrased, 1), (-1, to.unrelated, to.paraphrased, 1)
        )


COMMON = Scale(unrelated=0.05, paraphrased=0.848)
"""The scale of all-MiniLM-L6-v2."""
