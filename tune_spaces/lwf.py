"""The search space of learning without forgetting."""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "lwf",
    "update.lr": LR,
    "params.lwf.lam": tune.loguniform(0.1, 100),
}
