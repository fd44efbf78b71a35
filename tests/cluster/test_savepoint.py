from dataclasses import replace

import pytest
import torch

from cluster.training.trainer_state import Savepoint
from tests.support import scenarios
from tests.support.ranks import trainer_of, weights_of


@pytest.mark.parametrize("stage", [1, 3])
@pytest.mark.parametrize("strategy", ["er+ewc", "derpp"])
def test_an_update_that_is_rolled_back_leaves_no_trace(one_rank, task, strategy, stage):
    scenario = replace(scenarios.SCENARIOS["ewc"], strategy=strategy)
    first, refused, last = [each for each in scenarios.episodes(task) if each.errors]

    def weights(with_refusal):
        trainer = trainer_of(scenario, task, stage)
        trainer.start()
        trainer.update(first)
        if with_refusal:
            savepoint = Savepoint(trainer)
            trainer.update(refused)
            savepoint.roll_back()
        trainer.update(last)
        return weights_of(trainer)

    torch.testing.assert_close(weights(True), weights(False), rtol=0, atol=0)
