"""The tables that the manual shows of the study, each made from a task's saved results."""

from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from benchmarks.study import saved
from sim.core.wording import figure
from sim.metrics.builtin import METRICS
from sim.results.statistics import interval
from sim.workflows.compare.plan import plan_comparison

HEADINGS = {key: metric.definition().name.replace(f"({key})", f"(`{key}`)") for key, metric in METRICS.items()}
HEADINGS |= {"efr_mean": f"{HEADINGS['efr']}, mean", "update_seconds": "Seconds updating"}
COLUMNS = {"intents": ("ukr", "okg", "ekg", "far", "efr_mean", "update_seconds")}
"""The columns of each task's table of results."""


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Return a table whose later columns are figures."""
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows))


def spread(values: Iterable[float], decimals: int = 1) -> str:
    """Return a mean of seeds, with the half width of its 95% interval unless that rounds to nothing."""
    mean, width = interval(list(values))
    margin = f" ± {width:.{decimals}f}" * (round(width, decimals) > 0)
    return figure(mean, decimals=decimals) + margin


def in_order(task: str, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each row's lines of `table`, in the order of the task's comparison."""
    rows = plan_comparison(saved.CONFIGS / f"{task}.yaml", [], None, None).rows
    return {row.label: own for row in rows if len(own := table[table["strategy"] == row.label])}


def results(task: str) -> str:
    """Return each row's final figures and its cost."""
    rows = [
        [f"`{label}`", *(spread(own[key], 0 if key == "update_seconds" else 1) for key in COLUMNS[task])]
        for label, own in in_order(task, saved.read(task, "runs")).items()
    ]
    return markdown(["", *(HEADINGS[key] for key in COLUMNS[task])], rows)


def search(task: str) -> str:
    """Return each row's search: its winner, how the scores lay, and what it cost."""
    rows = []
    for label, own in in_order(task, saved.read(task, "trials")).items():
        best, scores = own[own["rank"] == 1].iloc[0], own["score"]
        values = " ".join(f"`{each.removeprefix('params.')}`" for each in best["settings"].split())
        figures = map(figure, (best["score"], scores.median(), scores.min()))
        rows.append([f"`{label}`", values, str(len(own)), *figures, f"{own['compute_seconds'].sum() / 60:.0f}"])
    return markdown(["", "The winner", "Trials", "Its score", "Median", "Lowest", "Minutes"], rows, 2)


BLOCKS: dict[str, Callable[[str], str]] = {"results": results, "search": search}
