"""How far a version's weights have moved from the first one's, in what they would answer."""

import math
from collections.abc import Sequence

from sim.core.samples import Sample
from sim.runtime.versions.version import Version
from strategies.divergence import divergence, top_tokens

TOP_TOKENS = 64


class Drift:
    """KL(first ‖ version) on some held-out queries, in nats a token. It needs no old data and no scorer.

    Args:
        samples: The queries. Both versions are led along each one's answer.
        first: The first version, of which only the likeliest tokens are kept.
    """

    def __init__(self, samples: Sequence[Sample], first: Version) -> None:
        self._rows = [first.task.example(sample.query, sample.answers, sample.scorer) for sample in samples]
        found = first.measure(self._rows, lambda _, output: top_tokens(output.logits, TOP_TOKENS))
        self._first = dict(zip(self._rows, found, strict=True))

    def of(self, version: Version) -> float | None:
        """Return the KL of a version's weights, without its responders, or None if that is not finite."""
        sums = version.measure(self._rows, lambda row, output: divergence(self._first[row], output.logits))
        kl = float(sum(sums)) / sum(len(row.targets) for row in self._rows)
        return max(0.0, kl) if math.isfinite(kl) else None
