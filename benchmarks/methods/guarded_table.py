"""Tables of `guarded` and its rivals, from comparisons on one test.

    python benchmarks/methods/guarded_table.py DIR...

A row whose runs kept a model without a policy is shown twice: as it served, and with a threshold on its own
margin, set on the same calibration questions and within the same budget as `guarded`'s.
"""

import math
import sys
from dataclasses import replace

import pandas as pd
import torch

from cluster.folders import Folder
from cluster.process.arithmetic import chosen_backend, using_backend
from sim import Comparison, Model
from sim.models.exports import has_responders
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.evidence.statistics import interval
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.inputs.calibration import calibration_pool
from sim.runtime.versions.version import Version
from strategies import Query
from strategies.budget import Budget

BATCH_TOKENS = 16384


class Calibration:
    def __init__(self, run):
        resolved = ResolvedConfig(load_config(run.path / "config.yaml"))
        assets, (_, options) = RunAssets(resolved, resolved.read_corpus()), resolved.parts["guarded"]
        pool = calibration_pool(resolved, assets.task, assets.pools.calibration, assets.calibration)
        self.rows, origins = zip(*pool.checks[: options.calibration_size], strict=True)
        self.task, self.budget = assets.task, Budget(options.budget, options.margin, origins)
        self.queries = [Query(row.question, row.context) for row in self.rows]
        first = Version.initial(self.task, "cpu", BATCH_TOKENS).answer(self.queries)
        self.first_right = torch.tensor(self.task.are_right([answer.text for answer, _ in first], self.rows))

    def threshold(self, run):
        """Infinite, so that it never abstains, if its wrong answers alone exceed the budget."""
        version = replace(Model(run)._version, batch_tokens=BATCH_TOKENS)
        answers = [answer for answer, _ in version.answer(self.queries, margins=True)]
        right = torch.tensor(self.task.are_right([answer.other for answer in answers], self.rows))
        margins = torch.tensor([answer.margin for answer in answers], dtype=torch.float64)
        thresholds = margins.sort().values
        served = right & (margins <= thresholds[:, None])  # thresholds × questions
        lost, won = (self.first_right & ~served).double(), (served & ~self.first_right).double()
        weights = torch.tensor(self.budget.weights, dtype=torch.float64)
        passes = self.budget.allows(lost @ weights, won @ weights)
        passes &= 100 * (lost - won).mean(1) <= self.budget.points
        return min(thresholds[passes].tolist(), default=math.inf)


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
    rows = completed_runs(folders)
    calibration, table = Calibration(rows["guarded"][0]), {}
    for label, runs in rows.items():
        table[label] = list(map(as_served, runs))
        if (model := runs[0].path / "model").exists() and not has_responders(Folder(model)):
            table[f"{label}, calibrated"] = [with_threshold(run, calibration.threshold(run)) for run in runs]
    show(table)
    show({label: list(map(by_source, runs)) for label, runs in rows.items()})


if __name__ == "__main__":
    with using_backend(chosen_backend("auto", on_gpu=False)):
        main(sys.argv[1:])
