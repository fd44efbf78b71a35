"""Thumbs for a classifier, and KL against forgetting: python -m benchmarks.feedback.intents DATA OUT

All runs are of `--config intents`, shortened, with no setting tuned for them.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import sim
from benchmarks.feedback.results import HERE, is_saved, save, with_interval

SHORTER = {
    "stream": {"episodes": 24, "alpha": 0.6},
    "eval": {"size": 600, "every": 6, "interim_size": 600, "frontier": False},
    "cluster": {"local": True, "threads": 1},
}
MOSTLY_THUMBS = {"feedback.corrections": 0.3, "update": {"epochs": 1, "lr": 5e-5, "head_lr": 6e-3}}
THUMBS = {
    "corrections alone": {"strategy": "er"},
    "and thumbs-up": {"strategy": "er", "params.er.successes": True},
    "and thumbs-down, by unlikelihood": {"strategy": "er+unlikelihood", "params.er.successes": True},
    "and thumbs-down, by kto": {"strategy": "er+kto", "params.er.successes": True},
}
DRIFTING = {
    f"{strategy} at {rate:g}": {"strategy": strategy, "update.lr": rate, "update.head_lr": 40 * rate}
    for strategy, rate in [
        ("finetune", 1.5e-5),
        ("finetune", 1.5e-4),
        ("er", 1.5e-5),
        ("er", 1.5e-4),
        ("lwf", 5e-5),
    ]
}


def main(data, out):
    def run_of(name, settings):
        folder = out / name.replace(" ", "-")
        if is_saved("drift", run=name) and folder.exists():
            return sim.load(folder)
        run = sim.simulate("intents", SHORTER | {"data.dir": str(data)} | settings, out=folder, resume=True)
        curve = run.metrics.merge(run.updates[["episode", "kl"]], how="left").dropna(subset="ukr")
        curve["lost"] = curve["ukr"].iloc[0] - curve["ukr"]
        save("drift", curve.dropna(subset="kl")[["episode", "kl", "lost"]].to_dict("records"), run=name)
        return run

    def right(run, test_set):
        return 100 * run.held_out.query(f"set == '{test_set}'")["correct"].astype(float)

    runs = {name: run_of(name, MOSTLY_THUMBS | settings) for name, settings in THUMBS.items()}
    for name, run in runs.items():
        figures = {key: right(run, key).mean() for key in ("ukr", "okg")}
        lead = with_interval("okg_over_thumbs_up", right(run, "okg") - right(runs["and thumbs-up"], "okg"))
        save("intents", [figures | lead], row=name)
    for name, settings in DRIFTING.items():
        run_of(name, settings)

    rounds = pd.read_csv(HERE / "qa-rounds.csv").rename(columns={"row": "run"})
    rounds["lost"] = rounds.groupby("run")["ukr"].transform("first") - rounds["ukr"]
    for study, table in {
        "intents": pd.read_csv(HERE / "drift.csv"),
        "qa": rounds.dropna(subset="kl"),
    }.items():
        save("drift-correlation", [correlation(table)], study=study)


def correlation(table):
    """Return Spearman's ρ of KL and the loss of old skills, with a bootstrap interval over whole runs."""
    runs, rng = (
        [rows[["kl", "lost"]].to_numpy() for _, rows in table.groupby("run")],
        np.random.default_rng(0),
    )
    draws = [np.concatenate([runs[i] for i in rng.integers(len(runs), size=len(runs))]) for _ in range(1000)]
    low, high = np.nanpercentile([spearmanr(draw).statistic for draw in draws], [2.5, 97.5])
    within = np.nanmedian([spearmanr(run).statistic for run in runs])
    rho = spearmanr(table[["kl", "lost"]]).statistic
    return {
        "runs": len(runs),
        "versions": len(table),
        "rho": rho,
        "low": low,
        "high": high,
        "within_a_run": within,
    }


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
