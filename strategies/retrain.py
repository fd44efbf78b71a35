"""θ_t = argmin L(all feedback so far ∪ a sample of upstream data), starting from θ_0 each time.

The trigger sets the intervals. Under `trigger=growth`, all of them together cost about three times the last.
"""

from collections.abc import Sequence

from pydantic import Field

import strategies
from strategies import Episode, Example, Strategy


class Retrain(Strategy):
    """Retraining at intervals: at each update, train the first version again on all feedback so far."""

    name = "retrain"
    title = "retraining at intervals"
    starts_over = True
    vectors = 1

    class Options(strategies.Options):
        upstream_size: int = Field(2048, ge=0)
        """At most this many upstream examples join the feedback."""

    options: Options

    def start(self) -> None:
        self.first_weights = self.learner.weights()
        self.heard: list[Example] = []
        """The newest feedback on each query."""

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        if not (episode.errors or episode.successes):
            return []
        self.heard = list(
            {row.key: row for row in [*self.heard, *episode.successes, *episode.errors]}.values()
        )
        # Here, so that the other parts' `before_update` finds the weights that the training starts from.
        self.learner.restart(self.first_weights)
        return list(
            {row.key: row for row in [*self.upstream[: self.options.upstream_size], *self.heard]}.values()
        )
