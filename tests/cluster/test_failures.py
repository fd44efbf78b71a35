"""Training that goes wrong says so."""

import math

import pytest

from cluster.errors import DivergedError, TrainingError
from cluster.folders import Folder
from cluster.training.trainer_state import capture
from strategies import Strategy
from tests.support import scenarios
from tests.support.ranks import train, trainer_of
from tests.support.scenarios import SCENARIOS

pytestmark = pytest.mark.usefixtures("one_rank")


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda row, output: output.token_losses.sum() * math.inf, "the loss is inf"),
        (lambda row, output: (output.token_losses.sum() * 0).sqrt(), "gradient.* is not finite"),
    ],
)
def test_a_loss_or_gradient_that_is_not_finite(task, stage, loss, message):
    learner = trainer_of(SCENARIOS["finetune"], task, stage).learner
    with pytest.raises(DivergedError, match=message):
        learner.step(learner.gradient(scenarios.upstream(task), loss))


def test_a_penalty_that_is_not_finite(task):
    class Poison(Strategy):
        def penalty(self, step):
            return step.error_gradient * math.nan

    with pytest.raises(DivergedError, match="penalties"):
        train(SCENARIOS["finetune"], task, extra_parts={"poison": Poison})


def test_a_hook_that_forgets_to_return(task):
    class Forgetful(Strategy):
        def rule(self, step, gradient):
            gradient *= 2

    with pytest.raises(TrainingError, match="`rule` of 'mine' returned NoneType"):
        train(SCENARIOS["finetune"], task, extra_parts={"mine": Forgetful})


def test_state_that_cannot_be_saved_is_named(task, tmp_path):
    class Holder(Strategy):
        def start(self):
            self.handle = object()

    with pytest.raises(TrainingError, match=r"'mine' holds self\.handle"):
        capture(train(SCENARIOS["finetune"], task, extra_parts={"mine": Holder}), Folder(tmp_path))
