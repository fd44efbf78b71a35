"""Ranges that run from no effect to too much, or to no more effect. docs/sweep.md has the figures."""

from ray import tune

LR = tune.loguniform(1e-5, 1e-2)
EPOCHS = tune.choice([1, 2, 4, 8, 16])
BUFFER_SIZE = tune.lograndint(4, 4097)
REPLAY_SIZE = tune.lograndint(1, 129)
L2_LAM = tune.loguniform(1e-3, 1e2)
IP_REG_LAM = tune.loguniform(1e0, 1e7)
EWC_COEFFICIENT = tune.loguniform(1e2, 1e11)
DERPP_ALPHA = tune.loguniform(1e-3, 1e3)
