"""Where each parameter's numbers lie in a rank's flat ZeRO shard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import ceil
from typing import TypeVar

import torch
from torch import Tensor

from cluster.errors import TrainingError
from cluster.training import collectives

Kind = TypeVar("Kind")
SUM_ELEMENTS = {"cpu": 2**18, "cuda": 2**30}
"""How many numbers one call adds up in fp32. A CPU adds them one after another, and so loses digits."""


@dataclass(frozen=True)
class Segment:
    """The part of one parameter tensor that this rank holds. It may be empty."""

    name: str
    shape: torch.Size
    in_tensor: slice
    in_shard: slice

    def of(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return this part of its whole tensor, which is among `tensors`."""
        return tensors[self.name].detach().reshape(-1)[self.in_tensor]


class Layout:
    """This rank's shard, as segments of named tensors. What no segment covers is padding."""

    def __init__(
        self,
        shapes: Mapping[str, torch.Size],
        zero_stage: int,
        rank: int,
        world_size: int,
        device: torch.device,
    ) -> None:
        self.device = device
        split = _split_each_tensor if zero_stage == 3 else _split_all_tensors_as_one
        self.segments, self.size = split(shapes, rank, world_size)
        self._by_name = {segment.name: segment for segment in self.segments}
        self._is_only_shard = world_size == 1
        self._stretches = [place for place, _ in self.runs(lambda _: None)]

    def segment(self, name: str) -> Segment:
        """Return this rank's part of the trainable tensor of this name."""
        if name not in self._by_name:
            nearest = get_close_matches(name, self._by_name, n=1, cutoff=0)[0]
            raise TrainingError(f"the model has no trainable tensor '{name}'. The nearest is '{nearest}'")
        return self._by_name[name]

    def runs(self, kind: Callable[[Segment], Kind]) -> list[tuple[slice, Kind]]:
        """Return the shard without its padding, as stretches of adjacent segments that are of one `kind`."""
        runs: list[tuple[slice, Kind]] = []
        for segment in self.segments:
            place = segment.in_shard
            if place.start == place.stop:
                continue
            if runs and runs[-1][0].stop == place.start and runs[-1][1] == kind(segment):
                place = slice(runs.pop()[0].start, place.stop)
            runs.append((place, kind(segment)))
        return runs

    def total(self, shard: Tensor, factor: Tensor | None = None) -> float:
        def pieces(values: Tensor) -> list[Tensor]:
            size = SUM_ELEMENTS[values.device.type]
            return [piece for place in self._stretches or [slice(0)] for piece in values[place].split(size)]

        if factor is None:
            sums = list(map(torch.sum, pieces(shard)))
        else:
            sums = list(map(torch.dot, pieces(shard), pieces(factor)))
        return collectives.all_sum(torch.stack(sums).sum(dtype=torch.float64)).item()

    def tensor_sums(self, shard: Tensor, factor: Tensor) -> Tensor:
        places = [segment.in_shard for segment in self.segments]
        # `sum` adds pairwise; `dot` would lose digits over a whole tensor.
        parts = [(shard[place] * factor[place]).sum() for place in places]
        return collectives.all_sum(torch.stack(parts).double())

    def spread(self, per_tensor: Tensor) -> Tensor:
        shard = torch.zeros(self.size, device=self.device)
        for segment, value in zip(self.segments, per_tensor.tolist(), strict=True):
            shard[segment.in_shard] = value
        return shard

    def scatter(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return this rank's shard of whole tensors. It is 0 where a tensor is not given."""
        shard = torch.zeros(self.size, device=self.device)
        for segment in self.segments:
            if segment.name in tensors:
                shard[segment.in_shard] = segment.of(tensors)
        return shard

    def whole(self, shard: Tensor, name: str) -> Tensor:
        segment = self.segment(name)
        if self._is_only_shard:
            return shard[segment.in_shard].view(segment.shape)
        # Adding -0.0 changes no bit of a float, not even the sign of a zero.
        whole = torch.full((segment.shape.numel(),), -0.0, device=self.device)
        whole[segment.in_tensor] = shard[segment.in_shard]
        return collectives.all_sum(whole).view(segment.shape)

    def gather(self, shard: Tensor, start: int = 0) -> Iterator[tuple[str, Tensor]]:
        """Yield the whole tensors from number `start` on, one by one, so that few are held at once.

        On the only rank, they are views of `shard`.
        """
        for segment in self.segments[start:]:
            yield segment.name, self.whole(shard, segment.name)


def _split_all_tensors_as_one(
    shapes: Mapping[str, torch.Size], rank: int, world_size: int
) -> tuple[Sequence[Segment], int]:
    """Return a rank's segments and shard size at stages 1 and 2.

    These stages join all tensors and cut the result into equal shards of even length.
    """
    size = 2 * ceil(sum(shape.numel() for shape in shapes.values()) / (2 * world_size))
    segments, offset = [], -rank * size
    for name, shape in shapes.items():
        start = max(offset, 0)
        stop = max(start, min(offset + shape.numel(), size))
        segments.append(Segment(name, shape, slice(start - offset, stop - offset), slice(start, stop)))
        offset += shape.numel()
    return segments, size


def _split_each_tensor(
    shapes: Mapping[str, torch.Size], rank: int, world_size: int
) -> tuple[Sequence[Segment], int]:
    """Return a rank's segments and shard size at stage 3.

    This stage cuts every tensor into equal parts, and a shard joins one part of each.
    """
    segments, size = [], 0
    for name, shape in shapes.items():
        part = ceil(shape.numel() / world_size)
        start, stop = min(rank * part, shape.numel()), min((rank + 1) * part, shape.numel())
        segments.append(Segment(name, shape, slice(start, stop), slice(size, size + stop - start)))
        size += part
    return segments, size
