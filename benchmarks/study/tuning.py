"""The search for each strategy's settings, by a sweep on the validation stream."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import yaml

import sim
from benchmarks.study import saved
from sim.config.layers import Tree, flatten, merge, nest, read_overrides
from sim.core.wording import as_typed
from sim.results.storage.sweep_state import SWEEP_STATE, SweepState

RULES = {"sweep": {"search": "grid", "objective": "weighted", "asha": False, "test": False}}
"""The rules of every sweep of the study."""


def search_of(task: str) -> dict[str, Any]:
    """Return the `settings` that all of a task's sweeps share, and the `spaces` of its rows."""
    return yaml.safe_load((saved.CONFIGS / "search" / f"{task}.yaml").read_text(encoding="utf-8"))


def tune(task: str, labels: Sequence[str], settings: Tree) -> None:
    """Run or resume the sweep of each of these rows, and save its trials."""
    search = search_of(task)
    settings = merge(merge(RULES, nest(search["settings"])), settings)
    for label in labels:
        out = saved.WORK / task / "sweeps" / label
        space = {"strategy": label.partition("@")[0], **search["spaces"][label]}
        config = saved.CONFIGS / f"{task}.yaml"
        sweep = sim.sweep(config, settings, space=space, out=out, resume=(out / SWEEP_STATE).exists())
        saved.save(task, "trials", trials_of(label, sweep))


def trials_of(label: str, sweep: sim.Sweep) -> pd.DataFrame:
    """Return a row for each trial, with its values as one would type them."""
    state = SweepState.read(sweep.path)
    values = [flatten(nest(trial.settings)).items() for trial in state.trials]
    typed = [" ".join(f"{key}={as_typed(value)}" for key, value in point) for point in values]
    card = state.scorecard
    columns = ["status", "rank", "score", *card.means, *card.headline, "compute_seconds"]
    names = pd.DataFrame({"strategy": label, "seed": 0, "settings": typed})
    return pd.concat([names, sweep.table[list(dict.fromkeys(columns))]], axis=1)


def winners(task: str) -> dict[str, Tree]:
    """Return the values of each row's best trial, under dotted keys."""
    best = saved.read(task, "trials").query("rank == 1")
    return {row.strategy: flatten(read_overrides(row.settings.split())) for row in best.itertuples()}
