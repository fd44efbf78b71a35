"""Beginning a run on trainer ranks that are already there, and fetching its weights."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from torch import Tensor

from cluster.handles import Handle
from cluster.plugins import send_by_value
from cluster.rank import EngineFacts, Fishers, Rank
from cluster.shipping import Stored
from cluster.training.snapshot import Snapshot
from cluster.training.trainer import TrainerSpec

T = TypeVar("T")


def start_training(
    ranks: Handle[Rank], spec: TrainerSpec, snapshot: Snapshot | None = None, fishers: Fishers | None = None
) -> EngineFacts:
    """Begin a new run, from f_0 or from `snapshot`. It uses `fishers`, and adds any new ones to them."""
    send_by_value(spec.classes)
    if snapshot:
        snapshot.share()
    if spec.cluster.workers > 1 and spec.task.language_model.has_weights:
        ranks.call(Rank.download, spec.task)
    facts, computed = ranks.call(Rank.start, spec, snapshot, None if fishers is None else dict(fishers))
    if fishers is not None:
        fishers.update({key: Stored(fisher) for key, fisher in computed.items()})
    return facts


def trained_weights(ranks: Handle[Rank]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each trainable tensor with its name. They travel a few at a time, and frozen ones not at all."""
    return _in_messages(ranks, Rank.weights)


def borrowed_weights(ranks: Handle[Rank]) -> Iterator[tuple[str, np.ndarray | Tensor]]:
    """Do as `trained_weights`, for the server. On a GPU, the tensors stay there. Copy each one at once."""
    try:
        loan = ranks.call(Rank.lend_number)
        assert loan
        loan()
    except RuntimeError:  # Some drivers and containers let no two processes share a GPU's memory.
        return trained_weights(ranks)
    return ((name, borrow()) for name, borrow in _in_messages(ranks, Rank.lend_weights))


def _in_messages(ranks: Handle[Rank], method: Callable[[Rank, int], dict[str, T]]) -> Iterator[tuple[str, T]]:
    received = 0
    while message := ranks.call(method, received):
        received += len(message)
        yield from message.items()
