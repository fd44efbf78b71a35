"""A comparison's tables: means and paired differences, with intervals over the seeds alone."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import pandas as pd

from sim.metrics import frontier
from sim.metrics.scorecard import FRONTIER_SETS, Scorecard
from sim.results.evidence.gaps import estimate
from sim.results.run import Run

Rows = Mapping[str, Sequence[Run]]
"""Each row's runs, one for each seed that has started."""
COSTS = ("update_seconds", "update_steps", "update_tokens")
SERVING = ("released", "refused", "latency_median_ms", "latency_p95_ms", "seconds_per_update", "ms_per_query")
DIFFERENCE_COLUMNS = ["strategy", "baseline", "metric", "seeds", "difference", "low", "high", "verdict"]


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean and the half width of its interval; NaN for what too few values cannot give."""
    gap = estimate(values)
    return gap.points, gap.margin


def completed_rows(rows: Rows) -> Rows:
    """Return the rows that have a completed run, with only those runs."""
    completed = {label: [run for run in runs if run.completed] for label, runs in rows.items()}
    return {label: runs for label, runs in completed.items() if runs}


def update_seconds(runs: Sequence[Run]) -> float:
    """Return the mean time that these runs spent updating."""
    return fmean(run.facts.seconds.update for run in runs)


def scorecard(rows: Rows) -> Scorecard | None:
    """Return the definitions of the runs' metrics, or None if no run has started."""
    return next((run.scorecard for runs in rows.values() for run in runs), None)


def measures(rows: Rows) -> list[str]:
    """Return the columns of a comparison's table."""
    if (card := scorecard(rows)) is None:
        return []
    columns = [*card.means, *card.by_key, *COSTS]
    if card.serves:
        columns += SERVING
    if set(FRONTIER_SETS) <= set(card.by_key):
        columns += frontier.KEYS
    return columns


def by_seed(runs: Sequence[Run], measure: str) -> dict[int, float]:
    """Return the value of `measure` in each completed run, by seed."""
    values = {run.facts.seed: _values(run).get(measure) for run in runs if run.completed}
    found = {seed: value for seed, value in values.items() if value is not None}
    # A mean of only the seeds that stayed within a drop would flatter.
    return {} if measure in frontier.AT_DROPS and len(found) < len(values) else found


def summarise(rows: Rows, seeds: int | None = None) -> pd.DataFrame:
    """Return each row's status, means and intervals. `seeds` is how many runs each row should have."""
    table = []
    for label, runs in rows.items():
        finished = sum(run.completed for run in runs)
        errors = [run.facts.error for run in runs if run.facts.error is not None]
        status = "partial" if finished else "failed" if errors else "unfinished"
        row = {"strategy": label, "status": "completed" if finished == (seeds or len(runs)) else status}
        means = {measure: interval(list(by_seed(runs, measure).values())) for measure in measures(rows)}
        table.append(
            row
            | {"seeds": finished}
            | {measure: mean for measure, (mean, _) in means.items()}
            | {f"{measure}_ci": width for measure, (_, width) in means.items()}
            | {"error": errors[0] if errors else ""}
        )
    return pd.DataFrame(table)


def paired_differences(rows: Rows, baseline: str) -> pd.DataFrame:
    """Return each other row minus `baseline`, paired by seed so that a stream's luck cancels."""
    table, card = [], scorecard(rows)
    for label in [label for label in rows if label != baseline]:
        for measure in [measure for measure in measures(rows) if measure not in SERVING]:
            ours, theirs = by_seed(rows[label], measure), by_seed(rows[baseline], measure)
            if gaps := [ours[seed] - theirs[seed] for seed in ours if seed in theirs]:
                mean, width = interval(gaps)
                metric = card and card.definition(
                    measure.partition("_at_")[0] if measure in frontier.KEYS else measure
                )
                is_loss = metric.lower_is_better if metric else measure in COSTS
                verdict = _verdict(-mean if is_loss else mean, width)
                table.append((label, baseline, measure, len(gaps), mean, mean - width, mean + width, verdict))
    return pd.DataFrame(table, columns=DIFFERENCE_COLUMNS)


def _verdict(gain: float, width: float) -> str:
    if math.isnan(width):
        return "cannot tell"
    if abs(gain) <= width:
        return "noise"
    return "better" if gain > 0 else "worse"


def _values(run: Run) -> dict[str, float | None]:
    updates, latency, seconds = run.facts.updates, run.facts.latency_ms, run.facts.seconds
    batches = run.serving.reindex(columns=["seconds", "queries"]).sum()
    on_frontier = run.frontier_table.reindex(["final"]).iloc[0].dropna().to_dict()
    return (
        run.facts.final
        | on_frontier
        | {column: run.facts.mean[key] for column, key in run.scorecard.means.items()}
        | {
            "update_seconds": seconds.update,
            "update_steps": updates.steps,
            "update_tokens": updates.tokens,
            "released": updates.released,
            "refused": updates.refused,
            "latency_median_ms": latency.median,
            "latency_p95_ms": latency.p95,
            "seconds_per_update": seconds.update / len(run.updates) if len(run.updates) else None,
            "ms_per_query": 1000 * batches["seconds"] / batches["queries"] if batches["queries"] else None,
        }
    )
