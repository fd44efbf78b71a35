"""The search space of replay with the inner-product penalty."""

from tune_spaces._ranges import IP_REG_LAM, LR

SPACE = {
    "strategy": "er+ip_reg",
    "update.lr": LR,
    "params.ip_reg.lam": IP_REG_LAM,
}
