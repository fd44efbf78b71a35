"""The search space of plain fine-tuning: how fast, and for how long."""

from tune_spaces._ranges import EPOCHS, LR

SPACE = {
    "strategy": "finetune",
    "update.lr": LR,
    "update.epochs": EPOCHS,
}
