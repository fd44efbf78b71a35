"""The study's runs on the test sets, and what is kept of each. None of it is data."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

import sim
from benchmarks.study import saved
from cluster.process.arithmetic import cpu_name
from sim.config.layers import Tree
from sim.metrics.frontier import KEYS
from sim.results.decision.on_tests import measure
from sim.results.evidence.statistics import by_seed

COSTS = ("update_seconds", "update_tokens", "ms_per_query")


def run(task: str, labels: Sequence[str], seed: int, settings: Tree) -> None:
    """Run or resume these rows on one stream, and save their results."""
    out = saved.WORK / task / f"seed-{seed}"
    settings = settings | {"seed": seed}
    comparison = sim.compare(saved.CONFIGS / f"{task}.yaml", settings, strategies=labels, seeds=1, out=out)
    finished = {label: runs[0] for label, runs in comparison.runs.items() if runs and runs[0].completed}
    if finished:
        saved.save(task, "runs", pd.DataFrame(result(label, run) for label, run in finished.items()))
        saved.save(task, "curves", pd.concat(curve(label, run) for label, run in finished.items()))
    if failed := [label for label in labels if label not in finished]:
        raise SystemExit(f"These runs failed, and {out} says why: {', '.join(failed)}.")


def result(label: str, run: sim.Run) -> dict[str, Any]:
    """Return a run's final figures, its costs and the machine that it ran on."""
    facts, card, shift = run.facts, run.scorecard, run.weight_shift
    effects = measure(label, [run])
    seed, frontier = facts.seed, KEYS if len(run.margins) else []
    measures = {key: by_seed([run], key).get(seed) for key in (*card.compared, *frontier, *COSTS)}
    return {
        "strategy": label,
        "seed": seed,
        **measures,
        "gain": effects.gain.points,
        "gain_margin": effects.sampling_error * saved.ERRORS_IN_A_MARGIN,
        "lost": effects.lost,
        "lost_margin": effects.forgetting and effects.forgetting.gap.margin,
        "shift_ppm": 1e6 * (shift["mean_shift"] @ shift["size"]) / shift["size"].sum() if len(shift) else 0,
        "conflict": run.updates.reindex(columns=["conflict"])["conflict"].mean(),
        "total_seconds": facts.seconds.total,
        "precision": facts.precision,
        "processor": cpu_name() if facts.device == "cpu" else _gpu_name(),
    }


def curve(label: str, run: sim.Run) -> pd.DataFrame:
    """Return each evaluation's headline metrics, and those of forgetting and of learning as one each."""
    card, names = run.scorecard, {"strategy": label, "seed": run.facts.seed}
    evaluated = run.metrics.dropna(subset=card.kept.key)[["episode", *card.headline]]
    learning = sum(metric.sign * evaluated[metric.key].fillna(0) for metric in card.learning)
    curve = evaluated.assign(**names, old=evaluated[card.kept.key], learning=learning)
    return curve[[*names, *evaluated, "old", "learning"]]


def _gpu_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "A GPU of another node"
