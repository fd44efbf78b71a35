"""The search space of GRACE."""

from ray import tune

SPACE = {
    "strategy": "grace",
    "params.grace.radius": tune.loguniform(0.1, 100),
    "params.grace.depth": tune.uniform(0.5, 1),
}
