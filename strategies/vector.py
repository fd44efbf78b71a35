"""A vector with one number for each trainable weight, however the engine shards it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor


class Space(Protocol):
    """The operations that need to know where a shard's numbers belong."""

    def total(self, shard: Tensor, factor: Tensor | None = None) -> float:
        """Return the sum of `shard` over all ranks, times `factor` if given."""

    def tensor_sums(self, shard: Tensor, factor: Tensor) -> Tensor:
        """Return each parameter tensor's sum of `shard` times `factor`, over all ranks."""

    def spread(self, per_tensor: Tensor) -> Tensor:
        """Return a shard in which each element holds its parameter tensor's value."""

    def whole(self, shard: Tensor, name: str) -> Tensor:
        """Return one parameter tensor in its own shape, from all ranks' shards. It may be a view."""


class Vector:
    """Weights, a gradient, or anything else of their shape.

    Arithmetic is element-wise and returns a new vector; `+=`, `-=` and `*=` work in place. Sums, norms
    and inner products are over the whole model. Get one from the learner, as by `weights` or `vector`.
    """

    def __init__(self, shard: Tensor, space: Space) -> None:
        self._shard = shard
        self._space = space

    def tensor(self, name: str) -> Tensor:
        """Return a copy of one parameter tensor's numbers, in its own shape.

        Args:
            name: A key of `learner.shapes`.
        """
        return self._space.whole(self._shard, name).clone()

    def dot(self, other: Vector) -> float:
        """Return the inner product with another vector.

        Args:
            other: That vector.
        """
        return self._space.total(self._shard, other._shard)

    def norm(self) -> float:
        """Return the Euclidean length."""
        return math.sqrt(self.dot(self))

    def sum(self) -> float:
        """Return the sum of all elements."""
        return self._space.total(self._shard)

    def tensor_dots(self, other: Vector) -> Vector:
        """Return a vector in which each element holds the inner product over its own parameter tensor.

        Args:
            other: The vector to multiply by.
        """
        return self._like(self._space.spread(self._space.tensor_sums(self._shard, other._shard)))

    def map(self, elementwise: Callable[[Tensor], Tensor]) -> Vector:
        """Apply a function that treats each element on its own, such as `torch.sign`.

        Args:
            elementwise: It gets this rank's flat shard, so it must not reduce or reorder.
        """
        return self._like(elementwise(self._shard))

    def copy(self) -> Vector:
        """Return a copy, which can be changed in place."""
        return self._like(self._shard.clone())

    def __add__(self, other: Vector | float) -> Vector:
        return self._like(self._shard + _operand(other))

    def __sub__(self, other: Vector | float) -> Vector:
        return self._like(self._shard - _operand(other))

    def __rsub__(self, other: float) -> Vector:
        return self._like(other - self._shard)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._like(self._shard * _operand(other))

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._like(self._shard / _operand(other))

    def __pow__(self, exponent: float) -> Vector:
        return self._like(self._shard**exponent)

    def __neg__(self) -> Vector:
        return self._like(-self._shard)

    def __abs__(self) -> Vector:
        return self._like(self._shard.abs())

    __radd__ = __add__
    __rmul__ = __mul__

    def __iadd__(self, other: Vector | float) -> Vector:
        self._shard += _operand(other)
        return self

    def __isub__(self, other: Vector | float) -> Vector:
        self._shard -= _operand(other)
        return self

    def __imul__(self, other: Vector | float) -> Vector:
        self._shard *= _operand(other)
        return self

    # Comparisons give ones and zeros, so that a mask can be multiplied, added and counted.
    def __gt__(self, other: Vector | float) -> Vector:
        return self._like(self._shard.clone().gt_(_operand(other)))

    def __ge__(self, other: Vector | float) -> Vector:
        return self._like(self._shard.clone().ge_(_operand(other)))

    def __lt__(self, other: Vector | float) -> Vector:
        return self._like(self._shard.clone().lt_(_operand(other)))

    def __le__(self, other: Vector | float) -> Vector:
        return self._like(self._shard.clone().le_(_operand(other)))

    def _like(self, shard: Tensor) -> Vector:
        return Vector(shard, self._space)


def _operand(value: Vector | float) -> Tensor | float:
    return value._shard if isinstance(value, Vector) else value
