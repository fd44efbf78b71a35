"""The search space of direct preference optimisation."""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "dpo",
    "update.lr": LR,
    "params.dpo.beta": tune.loguniform(0.01, 10),
}
