"""Short runs, as jobs on the `cluster` fixture."""

import re

import sim
from tests.support.command import BIN, call, succeeded

SHORT = ["stream.episodes=3", "stream.size=8", "stream.alpha=0.3", "update.epochs=2", "eval.size=8"]
TINY = [
    "data.corpus=generated",
    "data.pool_size=50",
    "model.max_input_tokens=64",
    "model.max_answer_tokens=4",
]


def submit(cluster, *arguments):
    _, variables, jobs = cluster
    output = succeeded(call(BIN / "ray", "job", "submit", *arguments, **variables | {"RAY_ADDRESS": jobs}))
    return sim.load(re.search(r"Results: (.*)", output)[1])
