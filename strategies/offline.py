"""θ_T = argmin L(all of the stream's feedback ∪ a sample of upstream data), starting from θ_0.

This is the upper bound of "Continual Model Evolvement with Inner-Product Restriction".
"""

from collections.abc import Sequence

from pydantic import Field

import strategies
from strategies import Episode, Example, Strategy


class Offline(Strategy):
    """Retraining: train once at the end, on the whole stream and some old data, which is the upper bound."""

    name = "offline"
    title = "retraining"
    alone = True
    updates_once = True

    class Options(strategies.Options):
        upstream_size: int = Field(512, ge=0)
        """At most this many upstream examples join the stream's."""

    options: Options

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        size = min(self.options.upstream_size, len(self.upstream))
        return [*episode.errors, *episode.successes, *self.rng.sample(self.upstream, size)]
