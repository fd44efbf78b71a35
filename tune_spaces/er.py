"""The search space of experience replay."""

from tune_spaces._ranges import BUFFER_SIZE, LR, REPLAY_SIZE

SPACE = {
    "strategy": "er",
    "update.lr": LR,
    "params.er.buffer_size": BUFFER_SIZE,
    "params.er.replay_size": REPLAY_SIZE,
}
