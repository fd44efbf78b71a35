"""A closed-form classifier on f_0's features, and the responder that lets it overrule f_0.

This is the streaming model of "Lifelong Machine Learning with Deep Streaming Linear Discriminant Analysis".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from strategies.encodings import ABSTENTION
from strategies.policy import Kernel, guarded_answers
from strategies.responder import Answer, Query, Responder, ServedModel
from strategies.state import savable
from strategies.texts import label_key

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

NEVER = -1e9
"""The score of a label that has no example."""


@savable
@dataclass(frozen=True)
class Discriminant:
    """The sums from which linear discriminants are fitted. They hold no example, and know no order."""

    labels: tuple[str, ...]
    """The abstention is always the first."""
    counts: Tensor
    sums: Tensor
    """The sum of each label's points."""
    moments: Tensor
    """The sum of every point's outer product with itself."""

    @classmethod
    def empty(cls, size: int) -> Discriminant:
        """Return the sums over no points, of which each would have `size` numbers."""
        import torch

        return cls((ABSTENTION,), *(torch.zeros(shape).double() for shape in ((1,), (1, size), (size, size))))

    def adding(self, points: Tensor, labels: Sequence[str]) -> Discriminant:
        """Return the sums with these points too. A label keeps the spelling that it first came in."""
        import torch
        from torch.nn.functional import pad

        names = {label_key(name): name for name in self.labels}
        names |= {key: name for name in reversed(labels) if (key := label_key(name)) not in names}
        rows = {key: row for row, key in enumerate(names)}
        targets = torch.tensor([rows[label_key(name)] for name in labels])
        added = len(names) - len(self.labels)
        points = points.double()
        return Discriminant(
            tuple(names.values()),
            pad(self.counts, (0, added)) + targets.bincount(minlength=len(names)),
            pad(self.sums, (0, 0, 0, added)).index_add_(0, targets, points),
            self.moments.addmm(points.T, points),
        )

    def fit(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """Return the weights and biases of the labels' log-likelihoods, under one shared covariance."""
        import torch

        means = self.sums / self.counts.clamp(min=1)[:, None]
        covariance = (self.moments - means.T @ self.sums) / self.counts.sum()
        covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + 1e-6)
        weights = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance))
        return weights.float(), torch.where(self.counts > 0, -(means.T * weights).sum(0) / 2, NEVER).float()


@savable
@dataclass(frozen=True)
class LabelPolicy(Responder):
    """A responder that abstains, gives the discriminants' label or lets f_0 answer."""

    needs_base_model = True

    kernel: Kernel
    """What turns f_0's features into points."""
    labels: tuple[str, ...]
    weights: Tensor
    biases: Tensor
    abstain_above: float = 0.0
    route_above: float = 0.0

    def choose(self, features: Tensor, drafts: Sequence[str]) -> tuple[Tensor, Tensor, list[str]]:
        """Return each row's scores for abstaining and for overruling f_0's draft, and its best label.

        They are the log-likelihood ratios of the abstention to that label, and of that label to the draft.
        The runner-up stands in for a draft that has no example.
        """
        import torch

        scores = self.kernel.points(features) @ self.weights + self.biases
        abstaining, scores[:, 0] = scores[:, 0].clone(), NEVER
        (best, runner_up), (chosen, _) = (part.T for part in scores.topk(2))
        rows = {label_key(name): row for row, name in enumerate(self.labels)}
        drafted = torch.tensor([rows.get(label_key(text), 0) for text in drafts])
        rival = torch.where(drafted > 0, scores.gather(1, drafted[:, None])[:, 0], runner_up)
        return abstaining - best, best - rival, [self.labels[row] for row in chosen.tolist()]

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        import torch

        drafts, features = zip(*model.drafts(queries), strict=True)
        abstain, route, labels = self.choose(torch.stack(features), drafts)
        routed = (route > self.route_above).tolist()
        texts = [
            label if is_routed else draft
            for label, draft, is_routed in zip(labels, drafts, routed, strict=True)
        ]
        return guarded_answers(texts, (abstain - self.abstain_above).tolist(), model)
