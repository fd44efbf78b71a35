"""A snapshot's vectors on disk. Each rank writes its own shards, and any number of ranks can read them."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from cluster.folders import Folder
from cluster.training import collectives
from cluster.training.layout import Layout

Index = list[dict[str, Any]]
"""For each rank, its `segments` and its files' `checksums`.

A segment, under its parameter's name, is its start and stop in the flat tensor, and its start in the shard.
"""


class ShardWriter:
    """One rank's writer of shards, a file for each vector."""

    def __init__(self, folder: Folder, layout: Layout) -> None:
        self._folder, self._layout = folder, layout
        self._checksums: dict[str, int] = {}

    def write(self, key: str, shard: Tensor) -> None:
        """Store this rank's shard of the vector `key`."""
        values, name = shard.cpu(), _file_name(key, collectives.rank())
        with self._folder.receiving() as folder:
            save_tensors({"shard": values}, folder / name)
        self._checksums[name] = _checksum(values)

    def index(self) -> Index:
        """Return what all ranks have written. Every rank calls this."""
        segments = {
            part.name: [part.in_tensor.start, part.in_tensor.stop, part.in_shard.start]
            for part in self._layout.segments
            if part.in_shard.start < part.in_shard.stop
        }
        return collectives.all_gather({"segments": segments, "checksums": self._checksums})


@dataclass(frozen=True)
class ShardReader:
    """The reader of what the ranks of any layout wrote."""

    folder: Folder
    index: Index

    def is_whole(self) -> bool:
        """Tell whether every file is there, and as it was written."""
        checksums = {name: value for rank in self.index for name, value in rank["checksums"].items()}
        with suppress(OSError, SafetensorError, KeyError):
            return all(_checksum(self._load(name)) == value for name, value in checksums.items())
        return False

    def shard(self, key: str, layout: Layout) -> Tensor:
        """Return this rank's shard of the vector `key`. It opens only the files that hold a part of that."""
        shard = torch.zeros(layout.size, device=layout.device)
        for rank, entry in enumerate(self.index):
            if overlaps := list(_overlaps(entry["segments"], layout)):
                stored = self._load(_file_name(key, rank))
                for source, target, length in overlaps:
                    shard[target : target + length] = stored[source : source + length]
        return shard

    def tensors(self, key: str) -> Iterator[tuple[str, Tensor]]:
        """Yield each whole tensor of the vector `key`, flat, with its parameter's name."""
        stored = [(rank["segments"], self._load(_file_name(key, n))) for n, rank in enumerate(self.index)]
        for name in dict.fromkeys(name for segments, _ in stored for name in segments):
            parts = [(*segments[name], shard) for segments, shard in stored if name in segments]
            yield (
                name,
                torch.cat([shard[place : place + stop - start] for start, stop, place, shard in parts]),
            )

    def _load(self, name: str) -> Tensor:
        with self.folder.file(name).opened() as folder:
            return load_file(folder / name)["shard"]


def _overlaps(stored: Mapping[str, list[int]], layout: Layout) -> Iterator[tuple[int, int, int]]:
    """Yield the stretches that a stored shard and this rank's share: the start in each, and the length."""
    for segment in (segment for segment in layout.segments if segment.name in stored):
        start, stop, place = stored[segment.name]
        first, last = max(start, segment.in_tensor.start), min(stop, segment.in_tensor.stop)
        if first < last:
            target = segment.in_shard.start + first - segment.in_tensor.start
            yield place + first - start, target, last - first


def save_tensors(tensors: dict[str, Tensor], file: Path) -> None:
    """Write a safetensors file. A failure is an `OSError` that names the file."""
    try:
        save_file(tensors, file)
    except SafetensorError as error:
        raise OSError(None, str(error).rpartition(": ")[2], str(file)) from error


def _file_name(key: str, rank: int) -> str:
    return f"vector-{key}-rank-{rank}.safetensors"


def _checksum(values: Tensor) -> int:
    return zlib.crc32(values.numpy().data)
