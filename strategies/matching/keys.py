"""The keys of a memory's entries, and the search for those nearest to a query's."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from strategies.state import Shared

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from numpy.typing import NDArray
    from torch import Tensor
    from usearch.index import Index

FIRST_FILLER = 2**62
"""A number that no entry has."""
MOST_RECENT = 1024
"""How many keys may wait outside the index. Adding any to it takes a copy of all of it."""


class Neighbours(NamedTuple):
    """Entries, and the cosines of their keys with a query's."""

    numbers: NDArray[Any]
    cosines: NDArray[Any]

    def best(self, count: int) -> Neighbours:
        """Return the nearest of them, the best first. Of equal ones, the earlier wins."""
        import numpy as np

        places = np.arange(len(self.cosines))
        if len(places) > count:  # Sorting them all would take longer than finding their cosines did.
            places = places[~(self.cosines < np.partition(self.cosines, -count)[-count])]
        places = places[np.argsort(-self.cosines[places], kind="stable")[:count]]
        return Neighbours(self.numbers[places], self.cosines[places])


class Graph:
    """USearch's HNSW index, which holds keys under their numbers. It never changes.

    Args:
        content: The bytes of the index.
    """

    def __init__(self, content: Tensor) -> None:
        self.content = content
        self._searching = threading.Lock()  # A server's threads share it, and an index has one workspace.
        self._kept: dict[tuple[bytes, int], Neighbours] = {}

    @classmethod
    def of(cls, index: Index) -> Graph:
        """Return the graph of an index, which must not change any more."""
        import torch

        graph = cls(torch.frombuffer(index.save(), dtype=torch.uint8))
        graph._index = index
        return graph

    def opened(self) -> Index:
        """Return a copy of the index, which may be changed."""
        from usearch.index import Index

        index = Index.restore(self.content.numpy().data)
        assert index is not None
        return index

    def get(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Return the keys of these entries, at length 1."""
        import numpy as np

        with self._searching:
            return _normalised(np.stack(self._index.get(numbers)))  # type: ignore[arg-type]

    def nearest(self, vector: NDArray[Any], count: int, recurs: bool) -> Neighbours:
        """Return about the `count` nearest entries. They are kept for a vector that `recurs`."""
        search = vector.tobytes(), count
        if search in self._kept:
            return self._kept[search]
        with self._searching:
            numbers = self._index.search(vector, count, threads=1).keys.astype(int)
        found = Neighbours(numbers, self.get(numbers) @ vector)
        if recurs:
            self._kept[search] = found
        return found

    @cached_property
    def _index(self) -> Index:
        return self.opened()


@dataclass(frozen=True, eq=False)
class Keys(Shared):
    """A key for each entry: the older ones in an index that versions share, and the recent ones beside it."""

    graph: Graph | None
    numbers: Tensor
    """The entries of the recent keys, in rising order. All are newer than those in the graph."""
    recent: Tensor

    @classmethod
    def of(cls, numbers: Iterable[int], keys: Tensor) -> Keys:
        """Return the keys of a new memory."""
        import torch

        return cls(None, torch.tensor(list(numbers)), keys.float())._settled()

    @classmethod
    def from_plain(cls, saved: Any) -> Keys:
        """Return the keys that `plain` gave. Earlier releases saved an index of all keys, and no more."""
        import torch

        if isinstance(saved, torch.Tensor):
            return cls._all_in(Graph(saved))
        content, numbers, recent = saved
        return cls(None if content is None else Graph(content), numbers, recent)

    def plain(self) -> tuple[Tensor | None, Tensor, Tensor]:
        return self.graph.content if self.graph else None, self.numbers, self.recent

    def __eq__(self, other: object) -> bool:
        import torch

        if not isinstance(other, Keys) or (self.graph is None) != (other.graph is None):
            return False
        pairs = zip(self.plain(), other.plain(), strict=True)
        return all(ours is theirs or torch.equal(ours, theirs) for ours, theirs in pairs)  # type: ignore[arg-type]

    def with_keys(self, numbers: Iterable[int], keys: Tensor) -> Keys:
        """Return these keys and those of newer entries."""
        import torch

        all_numbers = torch.cat([self.numbers, torch.tensor(list(numbers))])
        return Keys(self.graph, all_numbers, torch.cat([self.recent, keys.float()]))._settled()

    def without(self, number: int) -> Keys:
        """Return these keys less an entry's, of which no trace is left."""
        import numpy as np

        if self.graph is None or number in self.numbers:
            stays = self.numbers != number
            return Keys(self.graph, self.numbers[stays], self.recent[stays])
        index = self.graph.opened()
        index.remove(number)
        # A freed slot keeps its key until another takes it, and earlier removals have left slots too.
        fillers = FIRST_FILLER + np.arange(index.stats.nodes - len(index))
        index.add(fillers, np.ones((len(fillers), index.ndim), np.float32), threads=1)
        index.remove(fillers)
        return Keys(Graph.of(index), self.numbers, self.recent)

    def get(self, numbers: Sequence[int]) -> NDArray[Any]:
        """Return the keys of these entries, which are in rising order, at length 1."""
        import numpy as np

        wanted, recent = np.array(numbers), self.numbers.numpy()
        older = wanted[wanted < recent[0]] if len(recent) else wanted
        parts = [self.graph.get(older)] if self.graph and len(older) else []
        if len(older) < len(wanted):
            parts.append(self._recent_keys[recent.searchsorted(wanted[len(older) :])])
        return np.concatenate(parts)

    def nearest(self, vector: NDArray[Any], count: int, recurs: bool) -> Neighbours:
        """Return about the `count` nearest entries, the best first. `recurs` is as in `Graph.nearest`."""
        import numpy as np

        parts = [self.graph.nearest(vector, count, recurs)] if self.graph else []
        if len(self.numbers):
            parts.append(Neighbours(self.numbers.numpy(), self._recent_keys @ vector))
        return Neighbours(*map(np.concatenate, zip(*parts, strict=True))).best(count)

    @cached_property
    def _recent_keys(self) -> NDArray[Any]:
        return _normalised(self.recent.numpy())

    @classmethod
    def _all_in(cls, graph: Graph) -> Keys:
        import torch

        return cls(graph, torch.empty(0, dtype=torch.long), torch.empty(0))

    def _settled(self) -> Keys:
        """Return these keys, with the recent ones moved into the index if they are too many."""
        if len(self.numbers) <= MOST_RECENT:
            return self
        from usearch.index import Index

        width = self.recent.shape[1]
        index = self.graph.opened() if self.graph else Index(ndim=width, metric="cos", dtype="f32")
        # More threads would build another graph each time.
        index.add(self.numbers.numpy(), self.recent.numpy(), threads=1)
        return self._all_in(Graph.of(index))


def _normalised(keys: NDArray[Any]) -> NDArray[Any]:
    import numpy as np

    return keys / np.linalg.norm(keys, axis=1, keepdims=True)
