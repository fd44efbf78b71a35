"""A comparison's tables as people read them, for the terminal, Markdown, LaTeX and the report alike."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import pandas as pd

from sim.config.row_settings import LOGGED
from sim.core.wording import capitalised, figure
from sim.metrics.frontier import DROPS, KEYS
from sim.metrics.scorecard import MetricDefinition, Scorecard
from sim.results.evidence.statistics import COSTS, Rows, by_seed, completed_rows, interval, scorecard
from sim.results.run import Run

HEADINGS = {"update_seconds": "Seconds updating", "compute_seconds": "Seconds computing"}
COST_HEADINGS = {
    "released": "New versions",
    "refused": "Refused by the gate",
    "update_steps": "Steps",
    "update_tokens": "Tokens",
    "seconds_per_update": "Seconds an update",
    "ms_per_query": "Milliseconds a query",
    "latency_median_ms": "Median latency, ms",
    "latency_p95_ms": "95th percentile, ms",
}
CLEAR_VERDICTS = ("better", "worse")
WIDEST_MARGIN = 50
"""The half width, in points, from which an interval is as wide as the whole scale of a percentage."""
TOO_WIDE = "?"


@dataclass(frozen=True)
class Cell:
    """A figure in a table, with its interval's half width and the verdict on it."""

    value: str
    margin: str = ""
    verdict: str = ""

    def __str__(self) -> str:
        text = f"{self.value} ±{self.margin}" if self.margin else self.value
        return f"{text}*" if self.verdict in CLEAR_VERDICTS else text


@dataclass(frozen=True)
class Display:
    """A table of formatted cells, with its caption."""

    name: str
    caption: str
    header: list[str]
    rows: dict[str, list[Cell]]

    def __post_init__(self) -> None:
        note = f" ±{TOO_WIDE} marks an interval that is too wide to mean anything."
        is_needed = any(cell.margin == TOO_WIDE for cells in self.rows.values() for cell in cells)
        if is_needed and note not in self.caption:
            object.__setattr__(self, "caption", self.caption + note)

    def lines(self) -> list[list[str]]:
        """Return each row as texts, its label first."""
        return [[label, *map(str, cells)] for label, cells in self.rows.items()]

    def only(self, columns: Sequence[bool]) -> "Display":
        """Return it with just those columns of cells whose flag is set."""
        rows = {label: list(compress(cells, columns)) for label, cells in self.rows.items()}
        return replace(self, header=[self.header[0], *compress(self.header[1:], columns)], rows=rows)

    def without_empty_columns(self) -> "Display":
        """Return it without the columns in which no row has a figure."""
        columns = zip(*self.rows.values(), strict=True)
        return self.only([any(cell.value != figure(None) for cell in column) for column in columns])


def heading(column: str, card: Scorecard) -> str:
    """Return the heading of a column of results."""
    metric = card.definition(column)
    if metric is None:
        return HEADINGS.get(column, capitalised(column))
    return f"{metric.name}, mean" if column in card.means else metric.name


def directions(metrics: Iterable[MetricDefinition]) -> str:
    """Return a sentence for the end of a caption, if less is better for any of these metrics."""
    lower = ", ".join(metric.title for metric in metrics if metric.lower_is_better)
    return f" Lower is better for {lower}." if lower else ""


def _margin(card: Scorecard, column: str, margin: float, level: float = math.inf) -> str:
    """Return an interval's half width as text. That of a time or a perplexity must be within its `level`."""
    metric = card.definition(column)
    widest = WIDEST_MARGIN if metric and metric.is_in_percent_or_points else abs(level)
    return TOO_WIDE if margin >= widest > 0 else card.reading(column, margin, missing="")


def _columns(card: Scorecard) -> list[str]:
    return [*card.compared, "update_seconds"]


def _measured(card: Scorecard, table: pd.DataFrame) -> Scorecard:
    """Return the card without the metrics that no run has a value for, once one has finished."""
    kept = tuple(metric for metric in card.metrics if table[metric.column].notna().any())
    return Scorecard(**card.model_dump() | {"metrics": kept}) if kept else card


def _header(card: Scorecard) -> list[str]:
    return ["Strategy", *(heading(key, card) for key in _columns(card))]


def _results(table: pd.DataFrame, card: Scorecard) -> Display:
    rows = {}
    for row in table.to_dict("records"):
        label = row["strategy"] + ("" if row["status"] == "completed" else f" ({row['seeds']} finished)")
        rows[label] = [
            Cell(card.reading(key, row[key]), _margin(card, key, row[f"{key}_ci"], level=row[key]))
            for key in _columns(card)
        ]
    seeds = table["seeds"].max()
    spread = (
        f"Means of {seeds} seeds ± a 95% interval." if seeds > 1 else "One seed, so there are no intervals."
    )
    opening = "In percent or points, after" if card.all_in_percent else "After"
    means = f"; a mean is over the {card.episode}s" if card.means else ""
    caption = f"{opening} the last {card.episode}{means}.{directions(card.metrics)} {spread}"
    return Display("results", caption, _header(card), rows)


def _differences(differences: pd.DataFrame, card: Scorecard) -> Display | None:
    if differences.empty or differences["seeds"].max() < 2:
        return None
    rows: dict[str, list[Cell]] = {}
    for label, group in differences.groupby("strategy", sort=False):
        cells = {
            gap.metric: Cell(
                card.reading(gap.metric, gap.difference, signed=True),
                _margin(card, gap.metric, gap.high - gap.difference),
                gap.verdict,
            )
            for gap in group.itertuples()
        }
        rows[label] = [cells.get(key, Cell(card.reading(key, None))) for key in _columns(card)]
    meaning = "A * marks a gap whose 95% interval leaves out zero; the others may be noise."
    return Display(
        "differences",
        f"Differences from {differences['baseline'].iloc[0]}, paired by seed. {meaning}",
        _header(card),
        rows,
    )


def _costs(table: pd.DataFrame) -> Display | None:
    if "released" not in table:
        return None
    decimals = {"seconds_per_update": 2} | dict.fromkeys(COSTS, 0)
    rows = {
        row["strategy"]: [Cell(figure(row[key], decimals=decimals.get(key, 1))) for key in COST_HEADINGS]
        for row in table.to_dict("records")
        if row["strategy"] != LOGGED
    }
    caption = (
        "Means of a run's new versions, of the gate's refusals, of training's work, of the time of an "
        "update and of a query, and of the latency of a query's batch."
    )
    return Display("costs", caption, ["Strategy", *COST_HEADINGS.values()], rows)


def show_frontier(rows: Rows) -> Display | None:
    """Return the deployed model's scores on the frontier, and then each row's."""
    first = next((run for runs in rows.values() for run in runs if run.completed and len(run.margins)), None)
    if first is None:
        return None

    def cells(spreads: Iterable[tuple[float, float]]) -> list[Cell]:
        (auroc, its_width), *others = spreads
        at_drops = (
            Cell(figure(mean), TOO_WIDE if width >= WIDEST_MARGIN else figure(width, ""))
            for mean, width in others
        )
        margin = TOO_WIDE if 100 * its_width >= WIDEST_MARGIN else figure(its_width, "", decimals=2)
        return [Cell(figure(auroc, decimals=2), margin), *at_drops]

    lines = {"as deployed": cells((value, math.nan) for value in first.frontier_table.loc["initial"])}
    for label, runs in completed_rows(rows).items():
        lines[label] = cells(interval(list(by_seed(runs, key).values())) for key in KEYS)
    caption = (
        "The frontier: with its threshold for declining moved, the most unanswerable queries that a model "
        "declines while it loses at most so many points of old skills, and its wrong refusals there, "
        "in percent."
    )
    header = ["Strategy", "Tells unanswerable apart (AUROC)"]
    for drop in DROPS:
        header += [f"Declined within {drop} (ekg)", f"Wrong refusals within {drop} (far)"]
    for line in lines.values():
        # Without a threshold that keeps the drop, `ekg` is missing. `far` may be so for want of questions.
        for at in range(1, len(line), 2):
            line[at : at + 2] = (
                [Cell("loses more"), Cell("")] if line[at] == Cell(figure(None)) else line[at : at + 2]
            )
    return Display("frontier", caption, header, lines).without_empty_columns()


def show_run(run: Run) -> Display:
    """Return each metric of a run that has a value, at its start and at its end."""
    card = run.scorecard
    rows = {
        card.by_key[key].name: [
            Cell(f"{run.count(key):,}" if run.count(key) else ""),
            *(Cell(card.reading(key, value)) for value in (first, last)),
            Cell(card.reading(key, last - first, signed=True)),
            Cell(card.reading(key, mean)),
        ]
        for key, first, mean, last in run.table.dropna(how="all").itertuples()
    }
    header = ["Metric", "Queries", "Before", "After", "Change", "Mean"]
    unit = "In percent or points. " if card.all_in_percent else ""
    caption = f"{unit}The mean is over the {card.episode}s.{directions(card.metrics)}"
    return Display("results", caption, header, rows)


def show(rows: Rows, table: pd.DataFrame, differences: pd.DataFrame) -> list[Display]:
    """Return a comparison's tables: results, differences, the frontier and costs, as far as it has them."""
    if (card := scorecard(rows)) is None:
        return []
    card = _measured(card, table)
    table = table[table["seeds"] > 0]  # The command and the report say why a row has none.
    displays = (_results(table, card), _differences(differences, card), show_frontier(rows), _costs(table))
    return [display.without_empty_columns() for display in displays if display and display.rows]
