"""The weights that the plain-torch reference reaches in a scenario, and how near the product must come."""

from functools import cache

import torch

from tests.support import scenarios
from tests.support.reference import Reference, load, trainable
from tests.support.scenarios import SCENARIOS

TOLERANCE = 1e-3
"""Of the distance that training moved the weights."""


def run_reference(models, scenario):
    task = scenario.task(models)
    return Reference(scenario, task, scenarios.upstream(task)).run(scenarios.episodes(task))


@cache
def expected(models, name):
    return run_reference(models, SCENARIOS[name])


def distance(first, second):
    assert first.keys() == second.keys()
    return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm().item()


@cache
def allowed(models, name):
    initial = trainable(load(SCENARIOS[name].task(models)))
    return TOLERANCE * distance(expected(models, name), initial)
