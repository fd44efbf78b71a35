"""L = L_cl + L_ft + λ·max(0, −η·I), where I = ∇L_ft·∇L_cl.

This is Eq. 2 of "Continual Model Evolvement with Inner-Product Restriction". The penalty's gradient is the
exact second-order one.
"""

from pydantic import Field

import strategies
from strategies import Episode, Step, Strategy, Vector


class InnerProductRegularisation(Strategy):
    """The inner-product penalty: penalise conflict between the gradients of replay and of the errors."""

    name = "ip_reg"
    title = "the inner-product penalty"
    vectors = 3
    needs_replay = True
    second_order = True

    class Options(strategies.Options):
        lam: float = Field(100.0, ge=0)
        """The penalty's weight. Only its product with `update.lr` matters."""

    options: Options

    def before_update(self, episode: Episode) -> None:
        self.reads_gradients = self.options.lam > 0  # At 0, a run equals its replay part's, bit for bit.

    def penalty(self, step: Step) -> Vector | None:
        if not self.reads_gradients:
            return None
        errors, replay = step.error_gradient, step.replay_gradient
        if replay is None or replay.dot(errors) >= 0:
            return None
        # ∇I = H_cl·∇L_ft + H_ft·∇L_cl
        gradient = self.learner.hessian_product(step.batch.rows, replay)
        gradient += self.learner.hessian_product(step.replay, errors)
        gradient *= -self.options.lam * self.learner.lr
        return gradient
