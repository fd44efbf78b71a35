"""The search space of A-GEM."""

from tune_spaces._ranges import BUFFER_SIZE, LR, REPLAY_SIZE

SPACE = {
    "strategy": "agem",
    "update.lr": LR,
    "params.agem.buffer_size": BUFFER_SIZE,
    "params.agem.replay_size": REPLAY_SIZE,
}
