"""The search space of maximally interfered retrieval."""

from tune_spaces._ranges import BUFFER_SIZE, LR, REPLAY_SIZE

SPACE = {
    "strategy": "mir",
    "update.lr": LR,
    "params.mir.buffer_size": BUFFER_SIZE,
    "params.mir.replay_size": REPLAY_SIZE,
}
