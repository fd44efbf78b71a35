"""A run between two episodes, as one safetensors file, so that it is stored whole or not at all."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from safetensors.torch import load, save

from cluster.shipping import Files
from cluster.snapshot import FORMAT, Snapshot

HEAD, TRAINER, RESULTS = "checkpoint.json", "trainer/", "results/"


@dataclass(frozen=True)
class Checkpoint:
    episode: int
    version: int
    trainer: Snapshot
    results: Files

    def to_bytes(self) -> bytes:
        head = {
            "format": FORMAT,
            "episode": self.episode,
            "version": self.version,
            "state": self.trainer.tree,
        }
        files = {RESULTS + name: content for name, content in self.results.items()}
        files[HEAD] = np.frombuffer(json.dumps(head).encode(), np.uint8)
        tensors = {TRAINER + name: tensor for name, tensor in self.trainer.tensors.items()}
        return save(tensors | {name: torch.tensor(content) for name, content in files.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = load(content)

        def under(prefix: str) -> dict[str, torch.Tensor]:
            return {
                name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
            }

        head = json.loads(tensors[HEAD].numpy().tobytes())
        results = {name: tensor.numpy() for name, tensor in under(RESULTS).items()}
        return cls(head["episode"], head["version"], Snapshot(head["state"], under(TRAINER)), results)
