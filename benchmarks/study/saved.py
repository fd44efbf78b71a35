"""The study's results as they are kept in docs/study: a CSV file for each task and kind of result."""

from functools import cache
from pathlib import Path
from typing import Literal

import pandas as pd
from filelock import FileLock

from sim.workflows.compare.plan import ComparisonPlan, plan_comparison

CONFIGS = Path(__file__).parent
ERRORS_IN_A_MARGIN = 1.959964
"""The standard errors in a saved `gain_margin`, which is half of a 95% interval."""
FOLDER = CONFIGS.parents[1] / "docs/study"
WORK = Path("runs/study")
"""Where the sweeps and comparisons themselves are kept, so that a command resumes."""
PAPER = "@paper"
"""The tag of the rows that take the paper's settings, and are not tuned."""
TASKS = {"intents": "intents", "qa": "qa", "qaedit": "counterfact", "counterfact": "counterfact"}
"""Each task, with the task whose search chose its settings. QAEdit has no rephrasings to spare for one."""
Kind = Literal["trials", "runs", "curves"]


@cache
def plan(task: str) -> ComparisonPlan:
    """Return the rows and the seeds that a task has."""
    return plan_comparison(CONFIGS / f"{task}.yaml", [], None, None)


def read(task: str, kind: Kind) -> pd.DataFrame:
    """Return a task's saved results, which are empty if there are none."""
    file = FOLDER / f"{task}-{kind}.csv"
    return pd.read_csv(file) if file.is_file() else pd.DataFrame(columns=["strategy", "seed"])


def in_order(task: str, kind: Kind) -> pd.DataFrame:
    """Return a task's saved results in the order of its rows."""
    places = {row.label: place for place, row in enumerate(plan(task).rows)}
    return read(task, kind).sort_values("strategy", key=lambda labels: labels.map(places), kind="stable")


def complete(task: str, kind: Kind) -> pd.DataFrame:
    """Return the results of the rows that have all of their seeds, in order."""
    table = in_order(task, kind)
    return table[table.groupby("strategy")["seed"].transform("nunique") == len(plan(task).seeds)]


def save(task: str, kind: Kind, new: pd.DataFrame) -> None:
    """Save results, in place of any earlier ones of the same strategy and seed."""
    WORK.mkdir(parents=True, exist_ok=True)
    with FileLock(WORK / "saving.lock"):  # Several commands may share out one task.
        old, keys = read(task, kind), ["strategy", "seed"]
        old = old[~old.set_index(keys).index.isin(new.set_index(keys).index)]
        every = pd.concat([old, new]) if len(old) else new
        every.sort_values(keys, kind="stable").round(2).to_csv(FOLDER / f"{task}-{kind}.csv", index=False)
