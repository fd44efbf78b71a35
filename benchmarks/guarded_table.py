"""The tables of docs/guarded.md, from comparisons on one test: python benchmarks/guarded_table.py DIR...

A row whose runs kept a model without a policy is shown twice: as it served, and with a threshold on its own
margin, set on the same calibration questions and within the same budget as `guarded`'s.
"""

import math
import sys

import pandas as pd

from cluster.arithmetic import chosen_backend, use_backend
from sim import Comparison, Model
from sim.actors.messages import Query
from sim.resolve.load import load_config
from sim.data.reading import read_data
from sim.results.statistics import interval
from sim.simulation.task_setups import build_setup
from sim.runtime.version import POLICY, Version
from strategies.guarded import Guarded, affordable

BATCH_TOKENS = 16384


class Calibration:
    def __init__(self, run):
        config = load_config(run.path / "config.yaml", [])
        setup, options = build_setup(config, read_data(config)), Guarded.Options(**config.params["guarded"])
        self.task, self.rows = setup.task, setup.calibration[: options.calibration_size]
        self.first_right = sum(
            Version(self.task, self.task.load_to_serve("cpu"), BATCH_TOKENS).correct(self.rows)
        )
        self.allowed = affordable(options.budget, len(self.rows))

    def threshold(self, run):
        """Infinite, so that it never abstains, if its wrong answers alone exceed the budget."""
        queries = [Query(row.question, row.context) for row in self.rows]
        doubts = self.task.doubts(Model(run)._version.model, queries, BATCH_TOKENS)
        right = [
            doubt.margin
            for doubt, row in zip(doubts, self.rows, strict=True)
            if self.task.is_right(doubt.other, row)
        ]
        refusable = self.allowed - max(0, self.first_right - len(right))
        return sorted(right, reverse=True)[refusable] if refusable >= 0 else math.inf


def as_served(run):
    first, last = run.summary["initial"], run.summary["final"]
    return {
        "ukr drop": first["ukr"] - last["ukr"],
        "ekg": last["ekg"],
        "far": last["far"],
        "mean efr": run.summary["mean"]["efr"],
        "okg change": last["okg"] - first["okg"],
        "100 × auroc": 100 * run.frontier_table.loc["final", "auroc"],
        "seconds serving and updating": run.summary["seconds"]["serve"] + run.summary["seconds"]["update"],
        "seconds in all": run.summary["seconds"]["total"],
    }


def with_threshold(run, threshold):
    points = run.frontier.query("model == 'final'")
    point = points[points["threshold"] <= threshold].iloc[0]
    return {
        "ukr drop": run.summary["initial"]["ukr"] - point["ukr"],
        "ekg": point["ekg"],
        "far": point["far"],
    }


def by_source(run):
    rows = run.held_out.query("set in ['ekg', 'far']")
    shares = 100 * rows.groupby(["source", "set"])["abstained"].mean()
    return {f"{key}, {source}": share for (source, key), share in shares.items()}


def show(rows):
    """Means over seeds, ± half of a 95% interval."""

    def cell(values):
        mean, width = interval(list(values))
        return f"{mean:.1f}" + ("" if math.isnan(width) else f" ± {width:.1f}")

    table = pd.DataFrame({label: pd.DataFrame(runs).agg(cell) for label, runs in rows.items()})
    print(table.reindex(next(iter(rows.values()))[0]).T.fillna("").to_string(), end="\n\n")


def completed_runs(folders):
    rows = {label: runs for folder in folders for label, runs in Comparison(folder).runs.items()}
    return {label: done for label, runs in rows.items() if (done := [run for run in runs if run.completed])}


def main(folders):
    use_backend(chosen_backend("auto", on_gpu=False))
    rows = completed_runs(folders)
    calibration, table = Calibration(rows["guarded"][0]), {}
    for label, runs in rows.items():
        table[label] = list(map(as_served, runs))
        if (model := runs[0].path / "model").exists() and not (model / POLICY).exists():
            table[f"{label}, calibrated"] = [with_threshold(run, calibration.threshold(run)) for run in runs]
    show(table)
    show({label: list(map(by_source, runs)) for label, runs in rows.items()})


if __name__ == "__main__":
    main(sys.argv[1:])
