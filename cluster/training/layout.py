"""Where each parameter's numbers lie in a rank's flat ZeRO shard."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import ceil

import torch
import torch.distributed as dist
from torch import Tensor

from cluster.errors import TrainingError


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

    def segment(self, name: str) -> Segment:
        """Return this rank's part of the trainable tensor of this name."""
        if name not in self._by_name:
            nearest = get_close_matches(name, self._by_name, n=1, cutoff=0)[0]
            raise TrainingError(f"the model has no trainable tensor '{name}'. The nearest is '{nearest}'")
        return self._by_name[name]

    def tensor_sums(self, shard: Tensor, factor: Tensor | None = None) -> Tensor:
        places = [segment.in_shard for segment in self.segments]
        # `sum` adds pairwise; `dot` loses digits over millions of elements.
        parts = [(shard[place] if factor is None else shard[place] * factor[place]).sum() for place in places]
        sums = torch.stack(parts).double()
        dist.all_reduce(sums)
        return sums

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
        # Adding -0.0 changes no bit of a float, not even the sign of a zero.
        whole = torch.full((segment.shape.numel(),), -0.0, device=self.device)
        whole[segment.in_tensor] = shard[segment.in_shard]
        dist.all_reduce(whole)
        return whole.view(segment.shape)

    def gather(self, shard: Tensor, start: int = 0) -> Iterator[tuple[str, Tensor]]:
        """Yield the whole tensors from number `start` on, one by one, so that few are held at once."""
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
