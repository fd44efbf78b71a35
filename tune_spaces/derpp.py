"""The search space of DER++."""

from tune_spaces._ranges import BUFFER_SIZE, DERPP_ALPHA, LR

SPACE = {
    "strategy": "derpp",
    "update.lr": LR,
    "params.derpp.alpha": DERPP_ALPHA,
    "params.derpp.buffer_size": BUFFER_SIZE,
}
