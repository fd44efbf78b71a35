"""The search space of `guarded`, which learns within a budget."""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "guarded",
    "update.lr": LR,
    "params.guarded.ridge": tune.loguniform(0.03, 3),
    "params.guarded.route_above": tune.uniform(0.02, 0.6),
}
