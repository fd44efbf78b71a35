"""The study's runs on the test sets, and what is kept of each. None of it is data."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

import sim
from benchmarks.study import saved
from cluster.arithmetic import cpu_name
from sim.config.layers import Tree
from sim.results.frontier import AT_DROPS
from sim.results.statistics import by_seed

COSTS = ("update_seconds", "update_tokens", "ms_per_query")


def run(task: str, labels: Sequence[str], seed: int, settings: Tree) -> None:
    """Run or resume these rows on one stream, and save their results."""
    out = saved.WORK / task / f"seed-{seed}"
    settings = settings | {"seed": seed}
    comparison = sim.compare(saved.CONFIGS / f"{task}.yaml", settings, strategies=labels, seeds=1, out=out)
    finished = {label: runs[0] for label, runs in comparison.runs.items() if runs and runs[0].completed}
    if finished:
        saved.save(task, "runs", pd.DataFrame(result(*each) for each in finished.items()))
        saved.save(task, "curves", pd.concat(curve(*each) for each in finished.items()))
    if failed := [label for label in labels if label not in finished]:
        raise SystemExit(f"These runs failed, and {out} says why: {', '.join(failed)}.")


def result(label: str, run: sim.Run) -> dict[str, Any]:
    """Return a run's final figures, its costs and the machine that it ran on."""
    summary, card, shift = run.summary, run.scorecard, run.weight_shift
    seed, frontier = summary["seed"], ["auroc", *AT_DROPS] * bool(len(run.margins))
    measures = {key: by_seed([run], key).get(seed) for key in (*card.compared, *frontier, *COSTS)}
    return {
        "strategy": label,
        "seed": seed,
        **measures,
        "lost": card.lost(summary["initial"], summary["final"]),
        "shift_ppm": 1e6 * (shift["mean_shift"] @ shift["size"]) / shift["size"].sum() if len(shift) else 0,
        "conflict": run.updates.reindex(columns=["conflict"])["conflict"].mean(),
        "total_seconds": summary["seconds"]["total"],
        "precision": summary["precision"],
        "cpu": cpu_name(),
    }


def curve(label: str, run: sim.Run) -> pd.DataFrame:
    """Return the metrics of learning and forgetting at each of a run's evaluations."""
    card = run.scorecard
    evaluated = run.metrics.dropna(subset=card.kept.key)[["episode", *card.headline]]
    return evaluated.assign(strategy=label, seed=run.summary["seed"])[["strategy", "seed", *evaluated]]
