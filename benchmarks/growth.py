"""Time and memory at ten times the episodes, buffer and data: python benchmarks/growth.py

It runs the demo, whose tiny model leaves the simulator's own work in plain view.
"""

import json
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from sim.resolve.load import load_config
from sim.results.run import Run
from sim.runtime.observer import Silent
from sim.tasks.qa import generated
from sim.workflows.simulate import run_simulation


class Watcher(Silent):
    """After each episode, the time, and the memory of all processes together. Ranks never give any back."""

    def __init__(self):
        super().__init__()
        self.seconds, self.peak, self._last = [], 0, time.perf_counter()

    def episode(self, *_):
        self.seconds.append(time.perf_counter() - self._last)
        if len(self.seconds) % 6 == 1:
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            self.peak = max(self.peak, sum(each.memory_full_info().pss for each in family))
        self._last = time.perf_counter()


def measure(scale, folder):
    settings = {
        "stream": {"episodes": 12 * scale, "alpha": 0.5},
        "params.er.buffer_size": 100 * scale,
        "data.pool_size": 150 * scale,
        "update.epochs": 2,
        "eval.size": 20,
    }
    for role, names in generated.BY_ROLE.items():
        settings[f"data.{role}"] = files = [str(folder / f"{name}.jsonl") for name in names]
        for name, file in zip(names, files, strict=True):
            records = generated.records(name)
            rows = (
                {key: getattr(row, key) for key in ("question", "context", "answers")}
                for row in records[: len(records) * scale // 10]
            )
            Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
    watcher = Watcher()
    run = Run(run_simulation(load_config("demo", settings), folder / "run", watcher, time.time()))
    # The last eight, where anything that grows has grown.
    whole, updates = np.array(watcher.seconds[-8:]), run.updates.tail(8)
    return {
        "ms an episode outside training": 1000 * median(whole - updates["seconds"].to_numpy()),
        "ms a training step": 1000 * updates["seconds"].sum() / updates["steps"].sum(),
        "GiB in all": watcher.peak / 2**30,
    }


def main():
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        once, tenfold = measure(1, Path(first)), measure(10, Path(second))
    for name in once:
        print(
            f"{name}: {once[name]:.2f}, and tenfold {tenfold[name]:.2f} (×{tenfold[name] / once[name]:.2f})"
        )


if __name__ == "__main__":
    main()
