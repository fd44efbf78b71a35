"""The search space of the refitted head."""

from ray import tune

SPACE = {
    "strategy": "refit",
    "params.refit.cost": tune.loguniform(0.05, 10),
    "params.refit.ngram_weight": tune.loguniform(0.3, 5),
    "params.refit.balance": tune.uniform(0, 1),
    "params.refit.trend": tune.loguniform(0.03, 2),
    "params.refit.half_life": tune.loguniform(0.05, 5),
    "params.refit.trust": tune.loguniform(0.5, 100),
}
