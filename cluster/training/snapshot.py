"""State as JSON and named tensors, and the one file format that stores it.

It holds for any number of ranks and any stage.
"""

import json
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

import strategies.registry  # noqa: F401  Importing the strategies fills SAVABLE.
from cluster.errors import UnsavableError
from cluster.folders import SHARDS, Folder
from cluster.training.layout import Layout
from cluster.training.shards import ShardReader, ShardWriter, save_tensors
from strategies import Query, Responder, Vector
from strategies.state import SAVABLE, Shared

TREE, CHECKSUM = "state.json", "checksum"
"""The names of the two tensors that a file has beside the snapshot's own."""
PLAIN = {bool, int, float, str, type(None)}
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class DamagedError(ValueError):
    """Stored state that is not as it was written. Its message goes after the name of what holds it."""


@dataclass(frozen=True)
class Snapshot:
    """Saved state: a JSON tree, and the named tensors and the shards that it refers to.

    Example:
        >>> encoder = Encoder()
        >>> tree = encoder.attributes({"seen": {1, 2}, "mean": torch.zeros(2)}, owner="my strategy")
        >>> Snapshot(tree, encoder.tensors).attributes(tree)
        {'seen': {1, 2}, 'mean': tensor([0., 0.])}
    """

    tree: Any
    """A `Shared` value stays in it as it is, until the snapshot is stored or leaves this process."""
    tensors: dict[str, Tensor]
    folder: Folder | None = None
    """Where the shards of its vectors are. A vector may be whole among `tensors` instead."""

    def __reduce__(self) -> tuple[Any, ...]:
        encoded = self._encoded()
        # Ray moves arrays without a copy, and tensors five times slower.
        travelling = {
            name: tensor.numpy() if tensor.dtype == torch.float32 else tensor
            for name, tensor in encoded.tensors.items()
        }
        return _arrived, (encoded.tree, travelling, self.folder)

    @property
    def shards(self) -> ShardReader | None:
        """The reader of its shards, if it has any."""
        index = self.tree.get("shards")
        return ShardReader(self.folder, index) if self.folder and index else None

    def share(self) -> None:
        """Let every node reach its shards. Call this before it is sent to an actor."""
        if self.folder and self.folder.path.is_dir():
            self.folder.share()

    def weights(self) -> Iterable[tuple[str, Tensor]]:
        """Return the trainable weights, which may be flat, each with its parameter's name."""
        key = self.tree["weights"]["Vector"]
        whole = self._whole_vector(key)
        return self.shards.tensors(key) if self.shards and not whole else whole.items()

    def _whole_vector(self, key: str) -> dict[str, Tensor]:
        prefix = f"{key}/"
        return {
            name.removeprefix(prefix): whole
            for name, whole in self.tensors.items()
            if name.startswith(prefix)
        }

    def decode(self, node: Any, layout: Layout | None = None) -> Any:
        """Return a copy of the value that a part of the tree stands for, or that value if it is `Shared`."""
        if isinstance(node, Shared) or not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        decode = partial(self.decode, layout=layout)
        if kind == "Vector":
            if layout is None:
                raise UnsavableError("only a strategy that trains weights can hold a Vector")
            whole = self._whole_vector(content)
            shard = self.shards.shard(content, layout) if self.shards and not whole else layout.scatter(whole)
            return Vector(shard, layout)
        if kind == "Tensor":
            on_gpu = content["gpu"] and torch.cuda.is_available()
            return self.tensors[content["key"]].to("cuda" if on_gpu else "cpu", copy=True)
        if kind == "columns":
            return dict(zip(content[0], zip(*content[1:], strict=True), strict=True))
        if kind == "dict":
            return {decode(key): decode(value) for key, value in content}
        if kind in SAVABLE:
            return SAVABLE[kind](**self.attributes(content, layout))
        return COLLECTIONS[kind](map(decode, content))

    def attributes(self, node: Mapping[str, Any], layout: Layout | None = None) -> dict[str, Any]:
        """Decode what `Encoder.attributes` returned."""
        return {key: self.decode(value, layout) for key, value in node.items()}

    def without(self, query: Query) -> "Snapshot":
        """Return a trainer's state, less what the responders that its parts hold have for `query`."""
        encoder, tensors = self._encoder(), dict(self.tensors)

        def forgetting(node: Any, part: str) -> Any:
            if not (isinstance(node, dict) and issubclass(SAVABLE.get(next(iter(node)), object), Responder)):
                return node
            for key in _tensor_keys(node):
                del tensors[key]
            return encoder.encode(self.decode(node).without(query), part)

        parts = {
            part: {name: forgetting(node, part) for name, node in attributes.items()}
            for part, attributes in self.tree["parts"].items()
        }
        return Snapshot(self.tree | {"parts": parts}, tensors | encoder.tensors)

    def equals(self, other: "Snapshot") -> bool:
        """Tell whether both hold the same values."""
        if self._shared.keys() != other._shared.keys():
            return self._encoded().equals(other._encoded())
        return self.tree == other.tree and all(
            torch.equal(tensor, other.tensors[name]) for name, tensor in self.tensors.items()
        )

    def write(self, file: Path) -> None:
        """Store all but its shards as one safetensors file, with a checksum."""
        save_tensors(self._as_tensors(), file)

    def to_bytes(self) -> bytes:
        """Return the content of that file."""
        return save(self._as_tensors())

    def _as_tensors(self) -> dict[str, Tensor]:
        encoded = self._encoded()
        tree = torch.tensor(np.frombuffer(json.dumps(encoded.tree).encode(), np.uint8))
        tensors = encoded.tensors | {TREE: tree}
        return tensors | {CHECKSUM: torch.tensor(_checksum(tensors))}

    @property
    def _shared(self) -> dict[str, Shared]:
        return {name: node for name, node in self.tree.items() if isinstance(node, Shared)}

    def _encoded(self) -> "Snapshot":
        """Return it with its shared values as JSON and tensors, like all the others."""
        if not self._shared:
            return self
        encoder = self._encoder()
        nodes = {name: encoder.encode(value, name) for name, value in self._shared.items()}
        return Snapshot(self.tree | nodes, self.tensors | encoder.tensors, self.folder)

    def _encoder(self) -> "Encoder":
        """Return an encoder whose tensors get other names than this snapshot's."""
        encoder = Encoder()
        encoder.count = max((int(name.partition("/")[0]) for name in self.tensors), default=0)
        return encoder

    @classmethod
    def read(cls, file: Path) -> "Snapshot":
        """Read what `write` stored. Any shards are in the folder that has the file's stem and `SHARDS`."""
        tensors = read_tensors(file)
        if TREE not in tensors:
            raise DamagedError("is damaged")
        return cls(json.loads(tensors.pop(TREE).numpy().tobytes()), tensors, Folder(file.with_suffix(SHARDS)))


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Return a file's tensors. Raise `DamagedError` unless they match its checksum, if it has one."""
    try:
        tensors = load_file(file)
    except SafetensorError as error:
        raise DamagedError("is damaged") from error
    if CHECKSUM in tensors and tensors.pop(CHECKSUM).tolist() != _checksum(tensors):
        raise DamagedError("is damaged")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def _tensor_keys(node: Any) -> Iterator[str]:
    """Yield the names of the tensors that a part of the tree refers to."""
    if isinstance(node, dict) and "Tensor" in node:
        yield node["Tensor"]["key"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _tensor_keys(child)


def _arrived(tree: Any, travelling: dict[str, Any], folder: Folder | None) -> Snapshot:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # They are only read.
        return Snapshot(tree, {name: torch.as_tensor(values) for name, values in travelling.items()}, folder)


def _plain_columns(table: dict[Any, Any]) -> list[list[Any]] | None:
    """Return the keys and columns of a dict of like tuples of plain values, or None if it is no such dict.

    Such a table may be large and travel at each release. Encoded row by row, it takes ten times as long.
    """
    rows = table.values()
    if set(map(type, rows)) != {tuple}:
        return None
    widths = set(map(len, rows))
    if len(widths) > 1 or 0 in widths:
        return None
    columns = [list(table), *(list(map(itemgetter(place), rows)) for place in range(widths.pop()))]
    return columns if PLAIN.issuperset(map(type, chain(*columns))) else None


class Encoder:
    """An encoder of values as JSON and named tensors. Any but a plain value becomes `{kind: content}`."""

    def __init__(self, shards: ShardWriter | None = None, keep: bool = True) -> None:
        """Make an encoder that stores vectors only with `shards`, and tensors only with `keep`."""
        self.shards, self.keep = shards, keep
        self.tensors: dict[str, Tensor] = {}
        self.count = 0

    def attributes(self, state: Mapping[str, Any], owner: str) -> dict[str, Any]:
        """Encode what the `state` method of `owner` returned, but for the values that are `Shared`."""
        return {
            key: value if isinstance(value, Shared) else self.encode(value, f"'{owner}' holds self.{key}")
            for key, value in state.items()
        }

    def encode(self, value: Any, owner: str) -> Any:
        """Return `value` as JSON, and set its tensors aside. An error names `owner` as the holder."""
        kind = type(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Shared):
            return self.encode(value.plain(), owner)
        if kind is dict and (columns := _plain_columns(value)):
            return {"columns": columns}
        if kind is dict:
            return {
                "dict": [[self.encode(key, owner), self.encode(item, owner)] for key, item in value.items()]
            }
        if kind in COLLECTIONS.values():
            return {kind.__name__: [self.encode(item, owner) for item in value]}
        if SAVABLE.get(kind.__name__) is kind:
            content = {field.name: self.encode(getattr(value, field.name), owner) for field in fields(value)}
            return {kind.__name__: content}
        self.count += 1
        key = str(self.count)
        if kind is Vector:
            if self.shards:
                self.shards.write(key, value._shard)
            return {"Vector": key}
        if kind is torch.Tensor:
            if self.keep:
                self.tensors[key] = value.detach().clone(memory_format=torch.contiguous_format).cpu()
            return {"Tensor": {"key": key, "gpu": value.is_cuda}}
        raise UnsavableError(
            f"{owner}, with a {kind.__name__} that cannot be saved. "
            "Keep plain values there, or override `state` and `load_state`"
        )
