"""L = L_cl + λ·Σ(θ − θ_(t−1))².

This is the L2 baseline of "Continual Model Evolvement with Inner-Product Restriction".
"""

from pydantic import Field

import strategies
from strategies import Episode, Step, Strategy, Vector


class L2(Strategy):
    """The L2 penalty: hold the weights near where the update found them."""

    name = "l2"
    title = "the L2 penalty"
    vectors = 2
    reads_gradients = False

    class Options(strategies.Options):
        lam: float = Field(1.0, ge=0)
        """The penalty's weight. A higher one forgets less, and learns less."""

    options: Options

    def before_update(self, episode: Episode) -> None:
        self.anchor = self.learner.weights()

    def penalty(self, step: Step) -> Vector:
        gradient = self.learner.weights()
        gradient -= self.anchor
        gradient *= 2 * self.options.lam
        return gradient
