"""Communication between the ranks. A process without a process group is the only rank."""

from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def rank() -> int:
    """Return this rank's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """Return the number of ranks."""
    return dist.get_world_size() if dist.is_initialized() else 1


def all_gather(value: T) -> list[T]:
    """Return each rank's `value`, in the order of the ranks."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:  # It pickles each value, even for the rank's own use.
        dist.all_gather_object(values, value)
    return values


def all_sum(tensor: Tensor) -> Tensor:
    """Replace `tensor` by its sum over the ranks, and return it."""
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor
