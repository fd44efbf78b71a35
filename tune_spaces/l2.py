"""The search space of the L2 penalty."""

from tune_spaces._ranges import L2_LAM, LR

SPACE = {
    "strategy": "l2",
    "update.lr": LR,
    "params.l2.lam": L2_LAM,
}
