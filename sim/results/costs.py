"""What a run's serving and updating cost."""

from typing import Any

import numpy as np

from sim.config.schema import GateConfig
from sim.core.wording import counted, figure
from sim.results.run import Run


def costs(run: Run) -> dict[str, Any]:
    """Return a run's counts of updates and of judged queries, and its serving latency, for its summary."""
    updates = run.updates.reindex(columns=["version", "refused", "steps", "tokens"])
    serving = run.serving.reindex(columns=["seconds", "queries"])
    latencies = np.repeat(1000 * serving["seconds"], serving["queries"].astype(int))
    return {
        "updates": {"released": int(max(updates["version"], default=0))}
        | {name: int(updates[name].sum()) for name in ("refused", "steps", "tokens")},
        "judged": int(run.queries.reindex(columns=["correct"])["correct"].notna().sum()),
        "latency_ms": {
            name: round(float(np.percentile(latencies, rank)), 2) if len(latencies) else None
            for name, rank in (("median", 50), ("p95", 95))
        },
    }


def costs_in_words(run: Run) -> list[str]:
    """Return sentences on what a run released, trained and took to serve."""
    updates, latency = run.summary["updates"], run.summary["latency_ms"]
    refused = (
        f", and the gate refused {updates['refused']}" if GateConfig(**run.config["gate"]).limits else ""
    )
    median, slowest = figure(latency["median"]), figure(latency["p95"])
    serving = f"Serving latency: median {median} ms, 95th percentile {slowest} ms."
    return [
        f"{counted(updates['released'], 'new version')} went live{refused}.",
        f"Training took {counted(updates['steps'], 'step')} and {counted(updates['tokens'], 'token')}.",
        *[serving] * run.scorecard.serves,
    ]
