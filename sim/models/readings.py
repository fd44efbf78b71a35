"""What a classifier's f_0 makes of each text. A process keeps it, so that a log's runs share one pass."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from torch import Tensor

from sim.models.base import Ids

MOST_KEPT = 2**17
"""With MiniLM, that many take 0.9 GB."""


@dataclass(slots=True)
class Reading:
    """f_0's pass over one text, on the CPU."""

    logits: Tensor
    features: Tensor
    """The means of its middle and its last hidden states."""
    embedding: Tensor
    seconds: float
    """Its share of the time that its batch took."""
    ngrams: Tensor | None = None
    """Its n-grams' keys, once they have been asked for."""


_kept: dict[Hashable, OrderedDict[Ids, Reading]] = {}


def cached(
    model: Hashable, inputs: Sequence[Ids], read: Callable[[list[Ids]], list[Reading]]
) -> tuple[list[Reading], float]:
    """Return a reading of each input, and the seconds saved by calling `read` only for the new ones."""
    if model not in _kept:
        _kept.clear()
    kept = _kept.setdefault(model, OrderedDict())
    if new := [ids for ids in dict.fromkeys(inputs) if ids not in kept]:
        kept.update(zip(new, read(new), strict=True))
    found = [kept[ids] for ids in inputs]
    saved = sum(reading.seconds for reading in found) - sum(kept[ids].seconds for ids in new)
    while len(kept) > MOST_KEPT:
        kept.popitem(last=False)
    return found, saved
