"""The search space of retraining at intervals."""

from tune_spaces._ranges import EPOCHS, LR

SPACE = {"strategy": "retrain", "update.lr": LR, "update.epochs": EPOCHS}
