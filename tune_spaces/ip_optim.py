"""The search space of replay with the inner-product rule.

Its `weight` is left out, since AdamW cancels most of it.
"""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "er+ip_optim",
    "update.lr": LR,
    "params.ip_optim.granularity": tune.choice(["tensor", "element"]),
}
