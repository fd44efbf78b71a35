"""The responder that decides, from f_0's features, whether to abstain and which weights answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter
from typing import TYPE_CHECKING

from strategies.responder import Answer, Query, Responder, ServedModel
from strategies.state import savable

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor


def checked_prompt(prompt: str) -> str:
    """Return `prompt`, or raise a `ValueError` unless its fields are `{question}` and `{context}`."""
    fields = sorted(field for _, field, _, _ in Formatter().parse(prompt) if field is not None)
    if fields != ["context", "question"]:
        raise ValueError("it must hold {question} and {context}, once each, and no other field")
    return prompt


@savable
@dataclass(frozen=True)
class Kernel:
    """The likeness of two queries at each width: exp(−d²/width), for their distance d on the unit sphere.

    Args:
        mean: The mean of each feature, which is subtracted from it.
        spread: The standard deviation of each feature, which it is divided by.
        widths: The width of each Gaussian.
    """

    mean: Tensor
    spread: Tensor
    widths: tuple[float, ...]

    def points(self, features: Tensor) -> Tensor:
        """Return each row of `features`, standardised and scaled to length 1.

        Args:
            features: Those of `Draft.features`, as queries × features.
        """
        standard = (features - self.mean) / self.spread
        return standard / standard.norm(dim=1, keepdim=True).clamp(min=1e-12)

    def __call__(self, points: Tensor, centres: Tensor) -> Tensor:
        """Return the kernel's values, of shape widths × points × centres."""
        squares = (2 - 2 * points @ centres.T).clamp(min=0)
        return (-squares / squares.new_tensor(self.widths).view(-1, 1, 1)).exp()


@savable
@dataclass(frozen=True)
class Policy(Responder):
    """A responder that abstains, uses the new weights or lets f_0 answer, going by f_0's features."""

    needs_base_model = True

    kernel: Kernel
    centres: Tensor
    """The kernel's centres, one a row, as `Kernel.points` returns them."""
    weights: Tensor
    """The centres' weights in the scores for abstaining and for routing: widths × centres × 2."""
    abstain_above: float
    """The first score beyond which the version abstains."""
    route_above: float
    """The second score beyond which the new weights answer, and not f_0."""
    probe: str | None = None
    """The second prompt that was given to `learner.drafts`, if any."""

    def scores(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's score for abstaining, and for the new weights.

        Args:
            features: Those of `Draft.features`, as queries × features.
        """
        both = (self.kernel(self.kernel.points(features), self.centres) @ self.weights).sum(0)
        return both[:, 0], both[:, 1]

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        import torch

        drafts = model.drafts(queries, self.probe)
        abstain, route = self.scores(torch.stack([features for _, features in drafts]))
        margins = (abstain - self.abstain_above).tolist()
        texts = [text for text, _ in drafts]
        routed = (route > self.route_above).nonzero()[:, 0].tolist()
        routed = [row for row in routed if model.needs_margins or margins[row] <= 0]
        answers = model.answer([queries[row] for row in routed], margins=False)
        for row, answer in zip(routed, answers, strict=True):
            texts[row] = answer.text
        return guarded_answers(texts, margins, model)


def guarded_answers(texts: Sequence[str], margins: Sequence[float], model: ServedModel) -> list[Answer]:
    """Return each text as an answer, or the abstention where its margin is above 0."""
    return [
        # Weights that abstain by themselves leave the policy no answer to give.
        Answer(text, max(margin, 1.0))
        if model.abstains(text)
        else Answer(model.abstention if margin > 0 else text, margin, text)
        for text, margin in zip(texts, margins, strict=True)
    ]
