"""The trainer's ways to save memory and steps give what the plain way gives."""

from unittest.mock import patch

import pytest
import torch

from strategies import Episode, Strategy
from tests.support import scenarios
from tests.support.parity import allowed, distance, expected
from tests.support.ranks import train, trainer_of, weights_of
from tests.support.scenarios import ADAMW, SCENARIOS, Scenario
from tests.support.tiny import examples, task_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stage"), [("er+ip_reg", 2), ("er+ip_optim", 3), ("t5 with lora", 2), ("dialogue", 3)]
)
def test_checkpointing_and_offload_change_nothing(one_rank, models, name, stage):
    scenario = SCENARIOS[name]
    trainer = train(
        scenario, scenario.task(models), stage, activation_checkpointing=True, offload_optimizer=True
    )
    assert distance(weights_of(trainer), expected(models, name)) <= allowed(models, name)


@pytest.mark.parametrize("name", ["er+ip_optim", "ip_optim by element"])
def test_the_optimisers_blocks_may_cut_tensors_anywhere(one_rank, models, name):
    with patch("cluster.training.optimizer.BLOCK_ELEMENTS", 1001):
        trainer = train(SCENARIOS[name], SCENARIOS[name].task(models))
    assert distance(weights_of(trainer), expected(models, name)) <= allowed(models, name)


def test_stage_3_leaves_torch_as_it_was(one_rank, task):
    trainer_of(SCENARIOS["finetune"], task, 3).learner.close()
    assert torch.nn.functional.linear is torch._C._nn.linear


def test_checkpointing_keeps_less_and_repeats_the_dropout(one_rank, models):
    task, found = task_of(models / "t5", dropout=0.3), {}
    for on in (False, True):
        learner, kept = trainer_of(SCENARIOS["finetune"], task, activation_checkpointing=on).learner, []

        def keep(tensor, kept=kept):
            kept.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            found[on] = learner.gradient(scenarios.upstream(task))._shard, sum(kept)
    torch.testing.assert_close(found[True][0], found[False][0])
    assert found[True][1] < found[False][1] / 2


def test_until_fixed_trains_on_what_is_still_wrong_and_then_stops(one_rank, task):
    update = ADAMW.model_copy(update={"lr": 0.02, "epochs": 200, "batch_size": 8, "until_fixed": True})
    seen = []

    class Watcher(Strategy):
        def replay(self, batch):
            seen.append(self.learner.correct(batch.rows))
            return []

    trainer = trainer_of(Scenario("finetune", update), task, extra_parts={"watcher": Watcher})
    assert 1 < trainer.update(Episode(1, examples(task, "evolving", 5), [])).steps < 200
    assert len(seen[0]) == 5 > len(seen[-1])
    assert not any(right for batch in seen[1:] for right in batch)


def test_until_fixed_keeps_the_rows_that_were_never_errors(one_rank, task):
    update = ADAMW.model_copy(update={"lr": 0.02, "epochs": 200, "batch_size": 99, "until_fixed": True})
    trainer, errors = trainer_of(Scenario("offline", update), task), examples(task, "evolving", 5)
    trainer.start()
    with patch.object(trainer.parts["offline"], "replay", return_value=[]) as replay:
        trainer.update(Episode(1, errors, []))
    first, *_, last = (set(call.args[0].rows) for call in replay.call_args_list)
    assert last - set(errors) == first - set(errors) != set()
    assert len(last) < len(first)
    assert replay.call_count < 200
