"""g_i = weight·I^i·∇_i L if I^i > 0, where I^i = ∇_i L_ft·∇_i L_cl; any other parameter i stays as it is.

This is Eq. 3 of "Continual Model Evolvement with Inner-Product Restriction", with the sign that the paper's
text gives. The printed equation has the opposite one.
"""

from typing import Literal

from pydantic import Field

import strategies
from strategies import Step, Strategy, Vector


class InnerProductOptimisation(Strategy):
    """The inner-product rule: move only the parameters on which replay and the errors agree."""

    name = "ip_optim"
    title = "the inner-product rule"
    vectors = 3
    needs_replay = True

    class Options(strategies.Options):
        granularity: Literal["tensor", "element"] = "tensor"
        """What moves or stays as one parameter: a whole `tensor`, or each `element` of it."""
        weight: float = Field(1.0, gt=0)
        """A factor on the gradient. AdamW and clipping cancel most of it."""
        moves: Literal["agreeing", "conflicting"] = "agreeing"
        """Which parameters move: `agreeing`, as the paper's text says, or `conflicting`, as its equation."""

    options: Options

    def rule(self, step: Step, gradient: Vector) -> Vector:
        errors, replay = step.error_gradient, step.replay_gradient
        if replay is None:
            return gradient
        inner = replay.tensor_dots(errors) if self.options.granularity == "tensor" else replay * errors
        step.freeze(inner <= 0 if self.options.moves == "agreeing" else inner >= 0)
        inner *= gradient
        inner *= self.options.weight
        return inner
