"""One-against-all linear support vector machines, on dense and sparse features together.

Each label's weights w minimise ½‖w‖² + Σ_i c_i·max(0, 1 − s_i·(o_i + w·x_i))², by the conjugate gradients of
"Training a Support Vector Machine in the Primal". scikit-learn's solver has no offsets o, no rows that speak
of only one label, and no warm start.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

MOST_STEPS, LINE_STEPS = 60, 3
TOLERANCE = 0.05
"""The search ends once the objective is provably within this share of its minimum."""
TINY = 1e-20


@dataclass(frozen=True)
class Features:
    """A matrix with a row for each text. Its first columns are `dense`, and `sparse_width` more follow."""

    dense: Tensor
    rows: Tensor
    """The row of each sparse entry, in rising order."""
    columns: Tensor
    values: Tensor
    sparse_width: int = 0

    @classmethod
    def of_dense(cls, dense: Tensor) -> Features:
        """Return a matrix without sparse columns."""
        nothing = dense.new_empty(0)
        return cls(dense, nothing.long(), nothing.long(), nothing)

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.sparse_width

    def times(self, weights: Tensor) -> Tensor:
        """Return X·weights, for weights of shape [width, labels]."""
        of_dense, of_sparse = weights.split([self.dense.shape[1], self.sparse_width])
        return self.dense @ of_dense + _sums(of_sparse, *self._by_row)

    def transposed_times(self, errors: Tensor) -> Tensor:
        """Return Xᵀ·errors, for errors of shape [rows, labels]."""
        import torch

        return torch.cat([(errors.T @ self.dense).T, _sums(errors, *self._by_column)])

    @cached_property
    def _by_row(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.columns, self.values, self.rows.bincount(minlength=len(self.dense))

    @cached_property
    def _by_column(self) -> tuple[Tensor, Tensor, Tensor]:
        order = self.columns.argsort(stable=True)
        return self.rows[order], self.values[order], self.columns.bincount(minlength=self.sparse_width)


def fit_svm(
    features: Features,
    signs: Tensor,
    costs: Tensor,
    offsets: Tensor,
    start: Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> Tensor:
    """Return the weights, of shape [features, labels].

    Args:
        features: The rows.
        signs: For each row and label: 1 if the label is right, −1 if it is wrong, and 0 if that is unknown.
        costs: How much each row's errors count.
        offsets: What each row's scores are without any weights.
        start: Weights that are near the result, or None to start from 0.
        tolerance: How far above its minimum the objective may end, as a share of it.
    """
    weights = signs.new_zeros(features.width, signs.shape[1]) if start is None else start.clone()
    costs = 2 * costs[:, None] * signs.abs()
    shortfalls = 1 - signs * (offsets + features.times(weights))  # [rows, labels]
    direction, last = None, None
    for _ in range(MOST_STEPS):
        pulls = costs * shortfalls.clamp(min=0)
        gradient = weights - features.transposed_times(pulls * signs)
        size = _dot(gradient, gradient)
        if size.sum() <= tolerance * (_dot(weights, weights) + _dot(pulls, shortfalls)).sum():
            break
        if direction is None or last is None:
            direction = -gradient
        else:  # Polak and Ribière's rule, for each label apart.
            last_gradient, last_size = last
            momentum = (size - _dot(gradient, last_gradient)) / last_size.clamp(min=TINY)
            direction = direction.mul_(momentum.clamp(min=0)).sub_(gradient)
        last = gradient, size

        gains = signs * features.times(direction)
        step = _best_step(_dot(weights, direction), _dot(direction, direction), shortfalls, gains, costs)
        weights.addcmul_(direction, step)
        shortfalls.addcmul_(gains, -step)
    return weights


def _best_step(overlap: Tensor, length: Tensor, shortfalls: Tensor, gains: Tensor, costs: Tensor) -> Tensor:
    """Return how far each label should move along its direction, by Newton's method."""
    step, rates = overlap.new_zeros(len(overlap)), costs * gains
    curvatures = rates * gains
    for _ in range(LINE_STEPS):
        left = shortfalls.addcmul(gains, -step).clamp_(min=0)
        slope = overlap + step * length - _dot(rates, left)
        step -= slope / (length + _dot(curvatures, left.sign_())).clamp(min=TINY)
    return step


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """Return the inner product of each column."""
    return (first * second).sum(0)


def _sums(table: Tensor, indices: Tensor, values: Tensor, counts: Tensor) -> Tensor:
    """Return weighted sums of the table's rows. Each takes the next `counts` of `indices` and `values`."""
    from torch.nn.functional import embedding_bag

    if not len(indices):
        return table.new_zeros(len(counts), table.shape[1])
    return embedding_bag(indices, table, counts.cumsum(0) - counts, mode="sum", per_sample_weights=values)
