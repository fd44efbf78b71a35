"""A run between two episodes, as one safetensors file, so that it is stored whole or not at all."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load, save

from cluster.shipping import Files
from cluster.snapshot import FORMAT, Snapshot
from sim.actors.messages import Doubt, Rating, ServerState
from sim.errors import InputError
from sim.results.writer import Tally

HEAD, CHECKSUM, TRAINER, RESULTS = "checkpoint.json", "checksum", "trainer/", "results/"


class DamagedError(Exception):
    """A checkpoint that is not as it was written."""


@dataclass(frozen=True)
class Progress:
    """Random generators need no place here: each is seeded anew by its purpose and episode."""

    episode: int
    fingerprints: dict[str, Any]
    baseline: dict[str, str | Rating | Doubt]
    server: ServerState
    tally: Tally


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    trainer: Snapshot
    results: Files

    def tensors(self) -> dict[str, torch.Tensor]:
        head = {"format": FORMAT, "progress": self.progress, "state": self.trainer.tree}
        files = {RESULTS + name: content for name, content in self.results.items()}
        files[HEAD] = np.frombuffer(json.dumps(head, default=vars).encode(), np.uint8)
        tensors = {TRAINER + name: tensor for name, tensor in self.trainer.tensors.items()}
        tensors |= {name: torch.tensor(content) for name, content in files.items()}
        return tensors | {CHECKSUM: torch.tensor(_checksum(tensors))}

    def to_bytes(self) -> bytes:
        return save(self.tensors())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            tensors = load(content)
        except (SafetensorError, KeyError) as error:
            raise DamagedError from error
        if CHECKSUM not in tensors or tensors.pop(CHECKSUM).tolist() != _checksum(tensors):
            raise DamagedError

        def under(prefix: str) -> dict[str, torch.Tensor]:
            return {
                name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
            }

        head = json.loads(tensors[HEAD].numpy().tobytes())
        if head["format"] != FORMAT:
            raise InputError(
                f"The checkpoint has format {head['format']}, and this evolvesim reads {FORMAT}. Upgrade it."
            )
        results = {name: tensor.numpy() for name, tensor in under(RESULTS).items()}
        progress = TypeAdapter(Progress).validate_python(head["progress"])
        return cls(progress, Snapshot(head["state"], under(TRAINER)), results)


def _checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return total
