"""Time and memory at ten times the paper's length: python -m benchmarks.costs.growth [STRATEGY ...]

Each strategy meets 1,000 episodes of 64 queries, none of them repeated, in one process and on one thread.
The model is the demo's, which is so small that the simulator's own work stays in view.
"""

import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from sim.resolve.load import load_config
from sim.runtime.observer import Silent
from sim.tasks.qa import generated
from sim.workflows.simulate import run_simulation

PAPERS_EPISODES, SCALE = 100, 10
SETTINGS = {
    "stream": {"episodes": PAPERS_EPISODES * SCALE, "size": 64, "alpha": 0.9},
    "data.pool_size": 40_000,
    "update": {"epochs": 1, "batch_size": 32},
    "eval": {"size": 50, "every": 20},
    # Both are full by the hundredth episode, so that what follows is the cost of the length alone.
    "params.er.buffer_size": 512,
    "params.guarded": {"buffer_size": 512, "calibration_size": 200},
    "params.memory": {"calibration_size": 200, "verify": False},
    "cluster": {"local": True, "threads": 1},
}


class Watcher(Silent):
    """An observer that notes the process's seconds and its memory after each episode."""

    def __init__(self):
        super().__init__()
        self.seconds, self.memory = [], []

    def warn(self, text):
        assert "repeats" not in text, text  # They would be right answers, and cost next to nothing.

    def episode(self, *_):
        self.seconds.append(time.process_time())
        self.memory.append(psutil.Process().memory_info().rss / 2**30)


def write_data(folder):
    generated.SIZES |= {"evolving": 82_000} | dict.fromkeys(generated.DOMAINS, 28_000)
    for name in generated.SIZES:
        rows = [
            {key: getattr(row, key) for key in ("question", "context", "answers")}
            for row in generated.records(name)
        ]
        (folder / f"{name}.jsonl").write_text("\n".join(dict.fromkeys(map(json.dumps, rows))))
    return {
        f"data.{role}": [str(folder / f"{name}.jsonl") for name in names]
        for role, names in generated.BY_ROLE.items()
    }


def measure(strategy, data):
    with TemporaryDirectory() as folder:
        config = load_config("demo", SETTINGS | data | {"strategy": strategy})
        run_simulation(config, Path(folder, "run"), watcher := Watcher(), time.time())
    start, early, *_, late, end = watcher.seconds[::PAPERS_EPISODES]
    return {
        "CPU seconds of 100 episodes": early - start,
        "CPU seconds of 1,000 episodes": end - start,
        "times as long for ten times the stream": (end - start) / (early - start),
        "last 100 episodes over the first 100": (end - late) / (early - start),
        "GiB at 100 episodes": watcher.memory[PAPERS_EPISODES],
        "GiB at 1,000 episodes": watcher.memory[-1],
    }


def growth(strategies=("memory",)):
    """Yield each strategy's figures by name. Each runs in a new process."""
    with (
        TemporaryDirectory() as folder,
        # One at a time, since a process is slower beside another even in its own CPU seconds.
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        data = write_data(Path(folder))
        for strategy in strategies:
            for name, value in pool.submit(measure, strategy, data).result().items():
                yield f"{strategy}, {name}", value


if __name__ == "__main__":
    for name, value in growth(sys.argv[1:] or ["er", "guarded", "memory"]):
        print(f"{name}: {value:.2f}", flush=True)
