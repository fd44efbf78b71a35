"""A trainer's whole state, as JSON and named tensors. It holds for any number of ranks and any stage."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from cluster.errors import UnsavableError
from cluster.layout import Layout
from cluster.trainer import Trainer
from strategies import Example, Kernel, Policy, ReplayMemory, Reservoir, Vector

FORMAT = 1
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
RECORDS = {kind.__name__: kind for kind in (Example, Kernel, Policy, ReplayMemory, Reservoir)}


@dataclass(frozen=True)
class Snapshot:
    tree: Any
    tensors: dict[str, Tensor]

    def __reduce__(self) -> tuple[Any, ...]:
        # Ray moves arrays without a copy, and tensors five times slower.
        travelling = {
            name: tensor.numpy() if tensor.dtype == torch.float32 else tensor
            for name, tensor in self.tensors.items()
        }
        return _arrived, (self.tree, travelling)

    def save(self, folder: Path) -> None:
        (folder / "state.json").write_text(json.dumps({"format": FORMAT, "state": self.tree}))
        save_file(self.tensors, folder / "state.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        return cls(
            json.loads((folder / "state.json").read_text())["state"], load_file(folder / "state.safetensors")
        )

    def weights(self) -> dict[str, Tensor]:
        return self.vector(self.tree["weights"]["Vector"])

    def vector(self, key: str) -> dict[str, Tensor]:
        prefix = f"{key}/"
        return {
            name.removeprefix(prefix): whole
            for name, whole in self.tensors.items()
            if name.startswith(prefix)
        }


def _arrived(tree: Any, travelling: dict[str, Any]) -> Snapshot:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # They are only read.
        return Snapshot(tree, {name: torch.as_tensor(values) for name, values in travelling.items()})


def capture(trainer: Trainer) -> Snapshot:
    """Every rank calls this. Only rank 0's result holds the tensors."""
    learner = trainer.learner
    layout, optimizer = learner.layout, learner.optimizer
    encoder = _Encoder(layout, keep=learner.engine.rank == 0)
    moments = {name: Vector(shard, layout) for name, shard in optimizer.moments.items()}
    tree = {
        "weights": encoder.encode(Vector(learner.engine.weights, layout), "weights"),
        "moments": encoder.encode(moments, "moments"),
        "steps": optimizer.steps,
        "parts": encoder.encode_parts(trainer),
    }
    return Snapshot(tree, encoder.tensors)


def check_savable(trainer: Trainer) -> None:
    """Raise what `capture` would, without gathering any vector."""
    _Encoder(None, keep=False).encode_parts(trainer)


def restore(trainer: Trainer, snapshot: Snapshot) -> None:
    """Bring a new trainer to the captured state, in place of `Trainer.start`."""
    learner, tree = trainer.learner, snapshot.tree

    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "Vector":
            return Vector(learner.layout.scatter(snapshot.vector(content)), learner.layout)
        if kind == "Tensor":
            return snapshot.tensors[content["key"]].to(
                learner.layout.device if content["gpu"] else "cpu", copy=True
            )
        if kind == "dict":
            return {decode(key): decode(value) for key, value in content}
        if kind in RECORDS:
            return RECORDS[kind](**{field: decode(value) for field, value in content.items()})
        return COLLECTIONS[kind](map(decode, content))

    learner.engine.weights.copy_(decode(tree["weights"])._shard)
    learner.engine.publish()
    learner.optimizer.steps = tree["steps"]
    learner.optimizer.moments = {
        name: vector._shard.to(learner.optimizer.home) for name, vector in decode(tree["moments"]).items()
    }
    for name, part in trainer.parts.items():
        part.load_state({key: decode(value) for key, value in tree["parts"][name].items()})


class _Encoder:
    """Plain values stay as they are; anything else becomes `{kind: content}`."""

    def __init__(self, layout: Layout | None, keep: bool) -> None:
        self.layout, self.keep = layout, keep
        self.tensors: dict[str, Tensor] = {}
        self.count = 0

    def encode_parts(self, trainer: Trainer) -> dict[str, Any]:
        return {
            name: {
                key: self.encode(value, f"'{name}' holds self.{key}") for key, value in part.state().items()
            }
            for name, part in trainer.parts.items()
        }

    def encode(self, value: Any, owner: str) -> Any:
        kind = type(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if kind is dict:
            return {
                "dict": [[self.encode(key, owner), self.encode(item, owner)] for key, item in value.items()]
            }
        if kind in COLLECTIONS.values():
            return {kind.__name__: [self.encode(item, owner) for item in value]}
        if kind in RECORDS.values():
            return {kind.__name__: {field: self.encode(item, owner) for field, item in vars(value).items()}}
        self.count += 1
        key = str(self.count)
        if kind is Vector:
            for name, whole in self.layout.gather(value._shard) if self.layout else ():
                self._store(f"{key}/{name}", whole)
            return {"Vector": key}
        if kind is torch.Tensor:
            self._store(key, value.detach().clone(memory_format=torch.contiguous_format))
            return {"Tensor": {"key": key, "gpu": value.is_cuda}}
        raise UnsavableError(
            f"{owner}, with a {kind.__name__} that cannot be saved. "
            "Keep plain values there, or override `state` and `load_state`"
        )

    def _store(self, key: str, tensor: Tensor) -> None:
        if self.keep:
            self.tensors[key] = tensor.cpu()
