"""θ_t = θ_(t−1) + a·(θ − θ_(t−1)), where θ is what the update's steps have made of θ_(t−1).

This is the interpolation of "Robust fine-tuning of zero-shot models", applied after each update.
"""

from typing import Literal

from pydantic import Field

import strategies
from strategies import Episode, Strategy


class Merge(Strategy):
    """Weight merging: keep only a share of each update."""

    name = "merge"
    title = "weight merging"
    vectors = 1

    class Options(strategies.Options):
        share: float = Field(0.5, ge=0, le=1)
        """The share of the trained weights in the mix."""
        toward: Literal["previous", "initial"] = "previous"
        """What an update is mixed with: the `previous` weights, or the `initial`, so that it fades."""

    options: Options

    def start(self) -> None:
        self.anchor = self.learner.weights()

    def before_update(self, episode: Episode) -> None:
        if self.options.toward == "previous":
            self.anchor = self.learner.weights()

    def after_steps(self) -> None:
        merged = self.learner.weights()
        merged -= self.anchor
        merged *= self.options.share
        merged += self.anchor
        self.learner.set_weights(merged)
