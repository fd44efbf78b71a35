"""The search space of elastic weight consolidation."""

from tune_spaces._ranges import EWC_COEFFICIENT, LR

SPACE = {
    "strategy": "ewc",
    "update.lr": LR,
    "params.ewc.coefficient": EWC_COEFFICIENT,
}
