"""Temperature scaling, from "On Calibration of Modern Neural Networks", on texts that keep coming."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from strategies.state import savable

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

CANDIDATES = [0.04 * 1.1**power for power in range(36)]
USUAL, USUAL_WEIGHT = 0.2, 5.0
"""The temperature without any evidence, and the loss for a factor of e away from it."""
CHECKED = 500
"""About this many of the latest texts count."""


@savable
@dataclass(frozen=True)
class Temperature:
    """The evidence on which temperature makes a head's confidence its chance of being right."""

    losses: Tensor
    """The log loss of each of `CANDIDATES` on the texts so far."""

    @classmethod
    def unfitted(cls) -> Temperature:
        """Return no evidence."""
        import torch

        return cls(torch.zeros(len(CANDIDATES)))

    def after(self, scores: Tensor, is_right: Tensor) -> Temperature:
        """Return it with more evidence: the head's scores and verdicts on texts that it has not learned."""
        import torch

        confidences = torch.stack([(scores / candidate).softmax(1).amax(1) for candidate in CANDIDATES])
        chances = torch.where(is_right, confidences, 1 - confidences).clamp(min=1e-6)
        return Temperature(self.losses * (1 - 1 / CHECKED) ** len(scores) - chances.log().sum(1))

    @property
    def best(self) -> float:
        """The likeliest temperature."""
        prior = USUAL_WEIGHT * (self.losses.new_tensor(CANDIDATES) / USUAL).log().square()
        return CANDIDATES[int((self.losses + prior).argmin())]
