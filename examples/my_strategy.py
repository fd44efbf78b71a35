from pydantic import Field

import strategies
from strategies import Episode, Step, Strategy, Vector


class MyStrategy(Strategy):
    """Synaptic intelligence: hold each weight in place by how much it has lowered the loss so far."""

    class Options(strategies.Options):
        strength: float = Field(10.0, ge=0)
        """The penalty's weight c."""
        damping: float = Field(1e-3, gt=0)
        """ξ, which bounds the importance of a weight that barely moved."""

    def start(self) -> None:
        self.anchor = self.before = self.learner.weights()
        self.importance = self.credit = self.slope = 0 * self.anchor

    def penalty(self, step: Step) -> Vector:
        weights = self.settle()
        self.slope = step.error_gradient
        return 2 * self.options.strength * self.importance * (weights - self.anchor)

    def after_update(self, episode: Episode) -> None:
        weights = self.settle()
        gain = self.credit * (self.credit > 0) / ((weights - self.anchor) ** 2 + self.options.damping)
        self.importance = self.importance + gain
        self.anchor, self.credit = weights, 0 * weights

    def settle(self) -> Vector:
        """Credit each weight with the fall in loss that its last move brought."""
        weights = self.learner.weights()
        self.credit = self.credit - self.slope * (weights - self.before)
        self.before = weights
        return weights
