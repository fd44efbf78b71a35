"""A comparison's tables as people read them, for the terminal, Markdown, LaTeX and the report alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from sim.core.wording import figure
from sim.metrics.scorecard import Scorecard
from sim.results.frontier import AT_DROPS, KEYS
from sim.results.statistics import COSTS, Rows, by_seed, interval, scorecard

HEADINGS = {"update_seconds": "update s", "compute_seconds": "compute s"}
COST_HEADINGS = {
    "released": "versions",
    "refused": "refused",
    "update_steps": "steps",
    "update_tokens": "tokens",
    "seconds_per_update": "s/update",
    "ms_per_query": "ms/query",
    "latency_median_ms": "median ms",
    "latency_p95_ms": "95th pct ms",
}
CLEAR_VERDICTS = ("better", "worse")


@dataclass(frozen=True)
class Cell:
    """A figure in a table, with its interval's half width and the verdict on it."""

    value: str
    margin: str = ""
    verdict: str = ""

    def __str__(self) -> str:
        return self.value + f" ±{self.margin}" * bool(self.margin) + "*" * (self.verdict in CLEAR_VERDICTS)


@dataclass(frozen=True)
class Display:
    """A table of formatted cells, with its caption."""

    name: str
    caption: str
    header: list[str]
    rows: dict[str, list[Cell]]

    def lines(self) -> list[list[str]]:
        """Return each row as texts, its label first."""
        return [[label, *map(str, cells)] for label, cells in self.rows.items()]


def heading(column: str, card: Scorecard) -> str:
    """Return the heading of a column of results."""
    return f"mean {card.means[column]}" if column in card.means else HEADINGS.get(column, column)


def _caption(card: Scorecard) -> str:
    means = "".join(f"; {key} is the mean over {card.episode}s" for key in card.means.values())
    if card.all_in_percent:
        return f"Percent, at the final step{means}."
    lower = [metric.key for metric in card.metrics if metric.lower_is_better]
    return f"After the last {card.episode}{means}." + f" Lower is better for {', '.join(lower)}." * bool(
        lower
    )


def _columns(card: Scorecard) -> list[str]:
    return [*card.compared, "update_seconds"]


def _measured(card: Scorecard, table: pd.DataFrame) -> Scorecard:
    """Return the card without the metrics that no run has a value for, once one has finished."""
    kept = tuple(metric for metric in card.metrics if table[metric.column].notna().any())
    return Scorecard(**card.model_dump() | {"metrics": kept}) if kept else card


def _header(card: Scorecard) -> list[str]:
    return ["strategy", *(heading(key, card) for key in _columns(card))]


def _results(table: pd.DataFrame, card: Scorecard) -> Display:
    rows = {}
    for row in table.to_dict("records"):
        state = f"{row['seeds']} finished" if row["status"] == "partial" else row["status"]
        label = row["strategy"] + f" ({state})" * (state != "completed")
        rows[label] = [
            Cell(card.reading(key, row[key]), card.reading(key, row[f"{key}_ci"], missing=""))
            for key in _columns(card)
        ]
    seeds = table["seeds"].max()
    spread = (
        f"Means of {seeds} seeds ± a 95% interval." if seeds > 1 else "One seed, so there are no intervals."
    )
    return Display("results", f"{_caption(card)} {spread}", _header(card), rows)


def _differences(differences: pd.DataFrame, card: Scorecard) -> Display | None:
    if differences.empty:
        return None
    rows: dict[str, list[Cell]] = {}
    for label, group in differences.groupby("strategy", sort=False):
        cells = {
            gap.metric: Cell(
                card.reading(gap.metric, gap.difference, signed=True),
                card.reading(gap.metric, gap.high - gap.difference, missing=""),
                gap.verdict,
            )
            for gap in group.itertuples()
        }
        rows[label] = [cells.get(key, Cell(card.reading(key, None))) for key in _columns(card)]
    meaning = (
        "A * marks a gap whose 95% interval leaves out zero; the others may be noise."
        if differences["seeds"].max() > 1
        else "One seed cannot tell a gap from noise."
    )
    return Display(
        "differences",
        f"Differences from {differences['baseline'].iloc[0]}, paired by seed. {meaning}",
        _header(card),
        rows,
    )


def _costs(table: pd.DataFrame) -> Display | None:
    if "released" not in table:
        return None
    rows = {
        row["strategy"]: [
            Cell(figure(row[key], decimals=2 if key == "seconds_per_update" else int(key not in COSTS)))
            for key in COST_HEADINGS
        ]
        for row in table.to_dict("records")
    }
    caption = (
        "Means of a run's new versions, of the gate's refusals, of training's work, of the time of an "
        "update and of a query, and of the latency of a query's batch."
    )
    return Display("costs", caption, ["strategy", *COST_HEADINGS.values()], rows)


def show_frontier(rows: Rows) -> Display | None:
    """Return the deployed model's scores on the frontier, and then each row's."""
    first = next((run for runs in rows.values() for run in runs if run.completed and len(run.margins)), None)
    if first is None:
        return None

    def cells(spreads: Iterable[tuple[float, float]]) -> list[Cell]:
        return [
            Cell(figure(mean, decimals=decimals), figure(width, "", decimals=decimals))
            for decimals, (mean, width) in zip([2] + [1] * len(AT_DROPS), spreads, strict=True)
        ]

    lines = {"as deployed": cells((value, math.nan) for value in first.frontier_table.loc["initial"])}
    for label, runs in rows.items():
        lines[label] = cells(interval(list(by_seed(runs, key).values())) for key in KEYS)
    caption = (
        "The frontier: the best ekg, and its far, that a threshold on abstaining gives within a drop of 1, 3 "
        "and 5 points of ukr. A dash: even without abstaining, a run loses more."
    )
    return Display(
        "frontier", caption, ["strategy", "AUROC", *(key.replace("_", " ") for key in AT_DROPS)], lines
    )


def show(rows: Rows, table: pd.DataFrame, differences: pd.DataFrame) -> list[Display]:
    """Return a comparison's tables: results, differences, the frontier and costs, as far as it has them."""
    if (card := scorecard(rows)) is None:
        return []
    card = _measured(card, table)
    displays = (_results(table, card), _differences(differences, card), show_frontier(rows), _costs(table))
    return list(filter(None, displays))
