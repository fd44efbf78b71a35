"""A run between two episodes: the ranks' shards, and one safetensors file that is written after them."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load, save

from cluster.folders import Folder
from cluster.shipping import Files
from cluster.snapshot import Snapshot
from sim.results.migrations import FORMAT, check_format, current_progress
from sim.results.writer import RunTotals
from sim.runtime.deployment import DeploymentState
from strategies import Answer

HEAD, CHECKSUM, TRAINER, RESULTS = "checkpoint.json", "checksum", "trainer/", "results/"


class DamagedError(Exception):
    """A checkpoint that is not as it was written."""


@dataclass(frozen=True)
class Progress:
    """A run's position between two episodes.

    It holds no random generator: each is seeded anew by its purpose and episode.
    """

    episode: int
    fingerprints: dict[str, Any]
    baseline: dict[str, Answer]
    deployment: DeploymentState
    totals: RunTotals
    sizes: dict[str, int]
    """The bytes that each of the run's growing tables had."""
    cached_answers: dict[str, Answer]
    """The live version's answers, saved so that a resumed run batches and rounds as the first did."""


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on, beside its own tables."""

    progress: Progress
    trainer: Snapshot
    tables: Files = field(default_factory=dict)
    """In format 1, copies of the run's tables, in place of `progress.sizes`."""

    def checked(self, directory: Path, shards: Folder | None) -> Self:
        """Return it with its `shards`. Raise if one is damaged, or a table in `directory` has lost rows."""
        for name, size in self.progress.sizes.items():
            if not (directory / name).is_file() or (directory / name).stat().st_size < size:
                raise DamagedError(f"counts on rows that {name} has lost")
        trainer = replace(self.trainer, folder=shards)
        if trainer.tree.get("shards") and not (trainer.shards and trainer.shards.is_whole()):
            raise DamagedError("has a shard that is damaged or missing")
        return replace(self, trainer=trainer)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Return the checkpoint as named tensors, with its JSON head and a checksum among them."""
        head = {"format": FORMAT, "progress": self.progress, "state": self.trainer.tree}
        tensors = {TRAINER + name: tensor for name, tensor in self.trainer.tensors.items()}
        tensors[HEAD] = torch.tensor(np.frombuffer(json.dumps(head, default=vars).encode(), np.uint8))
        return tensors | {CHECKSUM: torch.tensor(_checksum(tensors))}

    def to_bytes(self) -> bytes:
        return save(self.tensors())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Read what `to_bytes` returned. Raise `DamagedError` if it has changed."""
        try:
            tensors = load(content)
        except (SafetensorError, KeyError) as error:
            raise DamagedError("is damaged") from error
        if CHECKSUM not in tensors or tensors.pop(CHECKSUM).tolist() != _checksum(tensors):
            raise DamagedError("is damaged")

        def under(prefix: str) -> dict[str, torch.Tensor]:
            return {
                name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
            }

        head = json.loads(tensors[HEAD].numpy().tobytes())
        check_format(head["format"], "The checkpoint")
        progress, tables = head["progress"], {name: each.numpy() for name, each in under(RESULTS).items()}
        progress = current_progress(progress, head["format"], tables)
        return cls(
            TypeAdapter(Progress).validate_python(progress), Snapshot(head["state"], under(TRAINER)), tables
        )


def _checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return total
