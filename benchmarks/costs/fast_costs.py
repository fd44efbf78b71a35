"""What each short cut costs in quality: python benchmarks/costs/fast_costs.py DATA_DIR OUT [VARIANT ...]

It runs `er` on a shortened `small`, on validation data, with three seeds, and pairs each variant with the
exact run of the same seed. Finished runs in OUT are kept.
"""

import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean

from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.evidence.statistics import by_seed, interval
from sim.results.run import Run
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Silent
from sim.runtime.session import on_cluster
from sim.workflows.experiment.base import Experiment, Job
from sim.workflows.experiment.in_process import InProcess

SEEDS = range(3)
SHORT = {
    "strategy": "er",
    "model.max_input_tokens": 128,
    "data.pool_size": 200,
    "update.lr": 3e-4,
    "stream": {"episodes": 6, "size": 12, "alpha": 0.3, "gamma": 0.75},
    "eval": {"pool": "validation", "size": 80, "every": 6, "frontier": False},
    "params.er.replay_size": 6,
    "checkpoint.every": 0,
    "cluster.threads": 1,
}
VARIANTS = {
    "exact": {},
    "until_fixed": {"update.until_fixed": True},
    "frozen_embeddings": {"model.train_embeddings": False},
    "lora": {"model.lora.rank": 16, "update.lr": 3e-3},
    "bf16": {"model.precision": "bf16"},
    "fast": {"fast": True},
}


def run_all(data, out, names):
    def config(name, seed=0):
        return load_config("small", SHORT | VARIANTS[name] | {"data.dir": data, "seed": seed})

    def folder(name, seed):
        return out / name / f"seed-{seed}"

    corpus, cluster = ResolvedConfig(config("exact")).read_corpus(), config("exact").cluster
    assets = {name: RunAssets(ResolvedConfig(config(name)), corpus) for name in names}
    jobs = [
        Job(f"{name}, seed {seed}", ResolvedConfig(config(name, seed)), assets[name], folder(name, seed))
        for name in names
        for seed in SEEDS
        if not ((folder(name, seed) / "summary.json").exists() and Run(folder(name, seed)).completed)
    ]
    with on_cluster(Silent(), cluster), closing(InProcess(cluster, "costs", len(jobs))) as executor:
        executor.run(Experiment(jobs))
    return {name: [Run(folder(name, seed)) for seed in SEEDS] for name in names}


def main(data, out, *names):
    rows = run_all(data, Path(out).absolute(), list(dict.fromkeys(["exact", *(names or VARIANTS)])))
    print("The exact runs' means, and each variant's paired difference ± a 95% interval:")
    for name, runs in rows.items():
        cells = []
        for measure in ("efr_mean", "ukr", "ekg", "far", "update_seconds"):
            own, exact = by_seed(runs, measure), by_seed(rows["exact"], measure)
            gap, width = interval([own[seed] - exact[seed] for seed in SEEDS])
            value = f"{fmean(own.values()):.1f}" if name == "exact" else f"{gap:+.1f} ±{width:.1f}"
            cells.append(f"{measure} {value}")
        print(f"{name:18}", ", ".join(cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
