"""The search space of Kahneman-Tversky optimisation."""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "kto",
    "update.lr": LR,
    "params.kto.beta": tune.loguniform(0.01, 10),
}
