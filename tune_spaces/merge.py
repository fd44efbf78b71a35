"""The search space of merging each update with the earlier weights."""

from ray import tune

from tune_spaces._ranges import LR

SPACE = {
    "strategy": "merge",
    "update.lr": LR,
    "params.merge.share": tune.uniform(0.1, 1),
}
