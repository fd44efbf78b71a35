"""After several updates, ZeRO's weights are those of the plain-torch reference."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from strategies.registry import BUILT_IN
from tests.support import ranks, scenarios
from tests.support.parity import allowed, distance, expected, run_reference
from tests.support.reference import fisher, load
from tests.support.scenarios import SCENARIOS


def on_two_ranks(test):
    return pytest.mark.slow(pytest.mark.xdist_group("two_ranks")(test))


@pytest.fixture(scope="module")
def two_ranks(models, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.ranks", models, out, str(rank)],
            cwd=Path(__file__).parents[2],
            env=os.environ | ranks.environment(rank, 2),
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(900) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return torch.load(out / "results.pt")


@pytest.mark.parametrize(
    ("name", "stage"), [(name, stage) for name in SCENARIOS for stage in SCENARIOS[name].stages]
)
@on_two_ranks
def test_two_ranks(two_ranks, models, name, stage):
    assert distance(two_ranks[name, stage], expected(models, name)) <= allowed(models, name)


@pytest.mark.parametrize("name", SCENARIOS)
def test_one_rank(one_rank, models, name):
    scenario = SCENARIOS[name]
    trainer = ranks.train(scenario, scenario.task(models), scenario.stages[-1])
    assert distance(ranks.weights_of(trainer), expected(models, name)) <= allowed(models, name)


@on_two_ranks
def test_a_snapshot_goes_on_under_another_stage(two_ranks, models):
    assert distance(two_ranks["moved"], expected(models, "ewc")) <= allowed(models, "ewc")


@on_two_ranks
def test_guarded_learns_the_same_on_two_ranks_as_on_one(two_ranks, one_rank, task):
    alone = ranks.decisions_of(ranks.train(scenarios.GUARDED, task))
    torch.testing.assert_close(two_ranks["guarded"], alone, atol=1e-3, rtol=1e-3)


@on_two_ranks
def test_grace_and_memory_learn_the_same_on_two_ranks_as_on_one(two_ranks, one_rank, task):
    (codebook,), (lookup,) = (ranks.train(each, task).responders() for each in scenarios.RESPONDING.values())
    torch.testing.assert_close(two_ranks["grace"], codebook.state(), atol=1e-3, rtol=1e-3)
    assert two_ranks["grace tokens"] < 0.7 * two_ranks["grace tokens on all ranks"]
    assert two_ranks["memory"]["entries"] == lookup.entries
    assert two_ranks["memory"]["threshold"] == pytest.approx(lookup.threshold, abs=1e-4)


@on_two_ranks
def test_stage_3_generates_with_uneven_rows(two_ranks, task):
    model = task.pretrained.load_model()
    model.load_state_dict(two_ranks["moved"], strict=False)
    assert two_ranks["correct"] == task.correct(model, scenarios.upstream(task)[:7], lockstep=False)


@on_two_ranks
@pytest.mark.parametrize("stage", [2, 3])
def test_samples_and_mixed_losses_are_the_same_on_two_ranks_as_on_one(two_ranks, one_rank, models, stage):
    samples, gradient = ranks.on_policy(SCENARIOS["decoder-only"].task(models), stage)
    assert two_ranks["on policy", stage][0] == samples
    torch.testing.assert_close(two_ranks["on policy", stage][1], gradient, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("name", ranks.FISHERS)
@on_two_ranks
def test_two_ranks_share_out_the_fisher_of_single_examples(two_ranks, models, name, stage):
    task = SCENARIOS[name].task(models)
    model = load(task)
    wanted = fisher(model, scenarios.upstream(task)[:5], SCENARIOS[name].update)
    found, held, seen = two_ranks["fisher", name, stage]
    for part, (parameter, own) in zip(wanted, found.items(), strict=True):
        torch.testing.assert_close(own.double(), part, rtol=1e-3, atol=1e-9, msg=parameter)
    assert held == pytest.approx(sum(map(torch.numel, wanted)) / 2, rel=0.01)
    assert seen == 3


def test_every_part_has_a_scenario():
    every = [*SCENARIOS.values(), scenarios.GUARDED, *scenarios.RESPONDING.values()]
    for_any_task = {name for name, part in BUILT_IN.items() if not (part.needs_labels or part.needs_prompts)}
    assert {part for scenario in every for part in scenario.strategy.split("+")} == for_any_task


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "finetune"])
def test_each_part_matters_far_beyond_the_tolerance(models, name):
    """Otherwise a part that did nothing would pass."""
    scenario = SCENARIOS[name]
    parts = scenario.strategy.split("+")
    for dropped in parts:
        rest = [part for part in parts if part != dropped] or ["finetune"]
        if not any(BUILT_IN[part].needs_replay for part in rest) or {"er", "mir"} & set(rest):
            without = replace(scenario, strategy="+".join(rest))
            gap = distance(run_reference(models, without), expected(models, name))
            assert gap > 10 * allowed(models, name), dropped
