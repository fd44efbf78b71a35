"""The search space of unlikelihood training."""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "unlikelihood",
    "update.lr": LR,
    "params.unlikelihood.lam": tune.loguniform(0.01, 10),
}
