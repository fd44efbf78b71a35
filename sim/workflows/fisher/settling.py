"""A Fisher that grows by doubling its sample, and how far its ranking of the weights has settled."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.stats import spearmanr

MOST_WATCHED = 1_000_000
TOP_SHARE = 0.01
Tensors = Mapping[str, np.ndarray]


def doublings(total: int) -> Iterator[slice]:
    """Yield slices of a sample: one example, and then as many as there were before, as far as they reach."""
    done = 0
    while done < total:
        end = min(total, max(1, 2 * done))
        yield slice(done, end)
        done = end


class GrowingFisher:
    """A running mean of Fishers, with a record of how well halves of its sample agree."""

    def __init__(self) -> None:
        self.samples = 0
        self.tensors: dict[str, np.ndarray] = {}
        self.settling: list[dict[str, Any]] = []

    def add(self, part: Tensors, samples: int) -> None:
        """Add `part`, the Fisher of `samples` more examples, to the mean."""
        if samples == self.samples:
            # Against as many other examples: a sample agrees with one that holds it even where all is noise.
            self.settling.append({"samples": samples, **agreement(self.tensors, part)})
        self.samples += samples
        for name, values in part.items():
            mean = self.tensors.setdefault(name, np.zeros_like(values))
            mean += (values - mean) * (samples / self.samples)


def agreement(first: Tensors, second: Tensors) -> dict[str, float]:
    """Return two Fishers' rank correlations by weight and by tensor, and the overlap of their top weights."""
    # Those that the data never reaches, such as the dialogue task's choice head, would agree for nothing.
    first = {name: values for name, values in first.items() if values.any() or second[name].any()}
    share = min(1.0, MOST_WATCHED / sum(values.size for values in first.values()))
    rng = np.random.default_rng(0)
    watched = {
        name: rng.choice(values.size, round(values.size * share), replace=False)
        for name, values in first.items()
    }
    a, b = (
        np.concatenate([fisher[name].ravel()[watched[name]] for name in first]) for fisher in (first, second)
    )
    reached = (a > 0) | (b > 0)
    a, b = a[reached], b[reached]
    top = max(1, round(len(a) * TOP_SHARE))
    top_a, top_b = (np.argpartition(values, -top)[-top:] for values in (a, b))
    means = ([fisher[name].mean() for name in first] for fisher in (first, second))
    return {
        "weights": spearmanr(a, b).statistic,
        "top_overlap": len(np.intersect1d(top_a, top_b)) / top,
        "tensors": spearmanr(*means).statistic,
    }
