"""The joint search space of η, λ, the EWC coefficient and the buffer size."""

from tune_spaces._ranges import BUFFER_SIZE, EWC_COEFFICIENT, IP_REG_LAM, LR

SPACE = {
    "strategy": "er+ip_reg+ewc",
    "update.lr": LR,
    "params.ip_reg.lam": IP_REG_LAM,
    "params.ewc.coefficient": EWC_COEFFICIENT,
    "params.er.buffer_size": BUFFER_SIZE,
}
