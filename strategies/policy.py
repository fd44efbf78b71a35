"""A serving policy: what a strategy may put in front of its weights."""

from __future__ import annotations

from dataclasses import dataclass
from string import Formatter
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor


def checked_prompt(prompt: str) -> str:
    fields = sorted(field for _, field, _, _ in Formatter().parse(prompt) if field is not None)
    if fields != ["context", "question"]:
        raise ValueError("it must hold {question} and {context}, once each, and no other field")
    return prompt


@dataclass(frozen=True)
class Kernel:
    """The likeness of two queries at each width: exp(−d²/width), for their distance d on the unit sphere."""

    mean: Tensor
    spread: Tensor
    widths: tuple[float, ...]

    def points(self, features: Tensor) -> Tensor:
        """Each row of `features`, standardised and scaled to length 1."""
        standard = (features - self.mean) / self.spread
        return standard / standard.norm(dim=1, keepdim=True).clamp(min=1e-12)

    def __call__(self, points: Tensor, centres: Tensor) -> Tensor:
        """Widths × points × centres."""
        squares = (2 - 2 * points @ centres.T).clamp(min=0)
        return (-squares / squares.new_tensor(self.widths).view(-1, 1, 1)).exp()


@dataclass(frozen=True)
class Policy:
    """From f_0's features of a query, it decides to abstain, to use the new weights, or to let f_0 answer."""

    kernel: Kernel
    centres: Tensor
    """Points of `kernel`, one a row."""
    weights: Tensor
    """Widths × centres × 2: in the score for abstaining, and in that for the new weights."""
    abstain_above: float
    route_above: float
    probe: str | None = None
    """As it was given to `learner.drafts`."""

    def scores(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's score for abstaining, and for the new weights."""
        both = (self.kernel(self.kernel.points(features), self.centres) @ self.weights).sum(0)
        return both[:, 0], both[:, 1]
