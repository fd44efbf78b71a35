"""The tables of the figures that a decision rests on."""

from collections.abc import Mapping, Sequence

from sim.config.row_settings import LOGGED
from sim.core.wording import duration, figure
from sim.data.pools import CALIBRATION
from sim.results.advice.findings import Measured
from sim.results.advice.phrases import as_cell, first_version
from sim.results.decision.on_log import OnLog
from sim.results.decision.on_tests import OnTests
from sim.results.decision.rule import Decision
from sim.results.display import Cell, Display
from sim.results.logged import AgainstLogged
from sim.results.outcomes import outcomes_on
from sim.results.replies import RIGHT, UNJUDGED, WRONG, Case, Replies
from sim.results.statistics import Rows, completed_rows, update_seconds

BLANK = Cell("")
SHARES: Mapping[str, tuple[Sequence[Case], Sequence[Case]]] = {
    "Right replies kept, %": ([Case.KEPT], RIGHT),
    "Wrong replies repeated, %": ([Case.REPEATED], WRONG),
    "Unjudged replies changed, %": ([Case.CHANGED], UNJUDGED),
}
"""The columns against the logged replies that are plain counts: some cases, as a share of others."""


def show_decision(decision: Decision[Measured]) -> Display | None:
    """Return a line for each candidate, or None if they have no figure in common."""
    if on_log := [row for row in decision.candidates if isinstance(row, OnLog)]:
        return _on_log(on_log)
    return _on_tests([row for row in decision.candidates if isinstance(row, OnTests)])


def show_logged(rows: Rows) -> Display | None:
    """Return each row's gain over the logged replies, or None if the runs have none."""
    found = {label: AgainstLogged.of(runs) for label, runs in completed_rows(rows).items()}
    standings = {label: against for label, against in found.items() if against}
    if not standings:
        return None
    first = next(iter(standings.values()))
    sizes = [first.replies.count(*among) for _, among in SHARES.values()]
    sizes += [len(part) if part else 0 for part in (first.earlier, first.later)]
    lines = {
        "queries": [Cell(f"{size:,.0f}") for size in sizes],
        LOGGED: [*_shares(first.replies.logged), Cell("0.0"), Cell("0.0")],
    }
    for label, against in standings.items():
        lines[label] = [*_shares(against.replies), as_cell(against.earlier_lead), as_cell(against.later_lead)]
    caption = (
        f"Against the log's own replies. The shares are of the {'later' if first.later else 'replayed'} "
        "queries. A gain is in points of accuracy on all queries, judged or not, with 95% bounds."
    )
    header = ["Strategy", *SHARES, "Gain on replayed queries", "Gain on later queries"]
    return Display(LOGGED, caption, header, lines).only([size > 0 for size in sizes])


def _shares(replies: Replies) -> list[Cell]:
    counts = [(replies.count(*cases), replies.count(*among)) for cases, among in SHARES.values()]
    return [Cell(figure(100 * count / total if total else None)) for count, total in counts]


def _on_log(rows: Sequence[OnLog]) -> Display:
    first = rows[0]
    sizes = [first.gain.queries, first.loss.queries, first.held_out.queries, len(first.unjudged)]
    lines = {"queries": [*(Cell(f"{size:,}") for size in sizes), BLANK]}
    if first.logged:
        earlier, later = map(as_cell, first.logged_gains)
        lines[LOGGED] = [earlier, BLANK, later, BLANK, BLANK]
    if first.is_weighed:
        scope = f"{first_version(first.frozen)}, with 95% bounds"
    else:
        scope = "not updating, on queries with a known answer, ± a 95% interval"
        parts = first.replayed.known, outcomes_on(CALIBRATION, first.runs, judged=True), first.later.known
        lines["% right with no update"] = [
            *(Cell(figure(part.first_accuracy)) for part in parts),
            BLANK,
            BLANK,
        ]
    for row in rows:
        lines[row.label] = [
            as_cell(row.gain),
            Cell(figure(-row.lost, signed=True)),
            as_cell(row.held_out),
            Cell(figure(100 - row.unjudged.accuracy)),
            Cell(duration(update_seconds(row.runs))),
        ]
    caption = (
        f"Points gained over {scope}. "
        "The choice goes by the old queries and the replayed ones, from the log's middle; the later "
        "ones only test it. What updates only at the end can gain nothing on the replayed queries."
    )
    header = [
        "Strategy",
        "Replayed queries",
        "Old queries",
        "Later queries",
        "Unjudged answers changed, %",
        "Time updating",
    ]
    return Display("choice", caption, header, lines).only([*map(bool, sizes), True])


def _on_tests(rows: Sequence[OnTests]) -> Display | None:
    card = rows[0].runs[0].scorecard
    by_row = [{change.metric: change for change in (row.forgetting, *row.learning) if change} for row in rows]
    first = by_row[0]
    metrics = [metric for metric in first if all(metric in changes for changes in by_row)]
    if not metrics:
        return None
    sizes = [first[metric].gap.queries for metric in metrics]
    lines = {
        "test queries": [*(Cell(f"{size:,}") if size else BLANK for size in sizes), BLANK],
        "before any update": [
            *(Cell(card.reading(metric.key, first[metric].before)) for metric in metrics),
            BLANK,
        ],
    }
    for row, changes in zip(rows, by_row, strict=True):
        finals = [Cell(card.reading(metric.key, changes[metric].after)) for metric in metrics]
        lines[row.label] = [*finals, Cell(duration(update_seconds(row.runs)))]

    seeds = max(len(row.runs) for row in rows)
    caption = "In percent, at" if all(metric.is_percentage for metric in metrics) else "At"
    caption += (
        f" the end of the stream, as means of {seeds} seeds." if seeds > 1 else " the end of the stream."
    )
    if rows[0].unjudged:
        caption += " Old queries that nobody judged are left out."
    if lower := [metric.title for metric in metrics if metric.lower_is_better]:
        caption += f" Lower is better for {' and '.join(lower)}."
    return Display(
        "changes", caption, ["Strategy", *(metric.name for metric in metrics), "Time updating"], lines
    )
