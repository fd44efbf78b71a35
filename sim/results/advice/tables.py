"""The tables of the figures that a decision rests on."""

from collections.abc import Mapping, Sequence

from sim.config.row_settings import LOGGED
from sim.core.wording import duration, figure
from sim.data.pools import LATER
from sim.metrics.scorecard import MetricDefinition
from sim.results.advice.display import Cell, Display, directions
from sim.results.advice.phrases import as_cell, first_version
from sim.results.decision.measured import Change, Measured
from sim.results.decision.on_log import REPLAYED, OnLog
from sim.results.decision.rule import Decision
from sim.results.evidence.gaps import Gap
from sim.results.evidence.logged import AgainstLogged
from sim.results.evidence.replies import RIGHT, UNJUDGED, WRONG, Case, Replies
from sim.results.evidence.statistics import Rows, completed_rows, update_seconds

SHARES: Mapping[str, tuple[Sequence[Case], Sequence[Case]]] = {
    "Right replies kept, %": ([Case.KEPT], RIGHT),
    "Wrong replies repeated, %": ([Case.REPEATED], WRONG),
    "Unjudged replies changed, %": ([Case.CHANGED], UNJUDGED),
}
"""The columns against the logged replies that are plain counts: some cases, as a share of others."""


def show_decision(decision: Decision[Measured]) -> Display | None:
    """Return a line for each candidate, or None if they have no figure in common."""
    rows, first = decision.candidates, decision.candidates[0]
    card = first.runs[0].scorecard
    by_row = [{change.metric: change for change in row.changes} for row in rows]
    shared = [change for change in first.changes if all(change.metric in changes for changes in by_row)]
    if not shared:
        return None

    def cell(change: Change) -> Cell:
        # On a log, the accuracy on the judged queries is not that on all traffic, so the gain is shown.
        return (
            as_cell(change.gap)
            if isinstance(first, OnLog)
            else Cell(card.reading(change.metric.key, change.after))
        )

    lines = {
        "test queries": [Cell(f"{change.gap.queries:,}" if change.gap.queries else "") for change in shared]
    }
    if not first.gain.bounds:
        label = "% right with no update" if isinstance(first, OnLog) else "before any update"
        lines[label] = [Cell(card.reading(change.metric.key, change.before)) for change in shared]
    if isinstance(first, OnLog) and first.logged:
        gains = dict(zip((REPLAYED.key, LATER), first.logged_gains, strict=True))
        lines[LOGGED] = [as_cell(gains.get(change.metric.key, Gap())) for change in shared]
    lines = {label: [*cells, Cell(""), Cell(""), Cell("")] for label, cells in lines.items()}
    for row, changes in zip(rows, by_row, strict=True):
        lines[row.label] = [
            *(cell(changes[change.metric]) for change in shared),
            Cell(figure(100 - row.unjudged.accuracy) if row.unjudged else ""),
            Cell(duration(update_seconds(row.runs))),
            Cell(f"{row.added_tokens:,.0f}"),
        ]
    metrics = [change.metric for change in shared]
    header = [
        "Strategy",
        *(metric.name for metric in metrics),
        "Unjudged answers changed, %",
        "Time updating",
        "Tokens added to a prompt",
    ]
    display = Display("changes", _caption(decision, metrics), header, lines)
    adds_tokens = any(row.added_tokens for row in rows)
    return display.only([*(True for _ in metrics), bool(first.unjudged), True, adds_tokens])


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
    part = "later" if first.later else "replayed"
    opening = f"Against the log's own replies. The shares are of the {part} queries."
    caption = f"{opening} A gain is in points of accuracy on all queries, judged or not, with 95% bounds."
    header = ["Strategy", *SHARES, "Gain on replayed queries", "Gain on later queries"]
    if first.replies.record:
        header += ["Wins", "Losses"]
        sizes += [len(first.replies)] * 2
        records: dict[str, Sequence[float]] = {"queries": sizes[-2:], LOGGED: [0, 0]}
        records |= {label: against.replies.record or (0, 0) for label, against in standings.items()}
        lines = {
            label: [*cells, *(Cell(f"{count:,.0f}") for count in records[label])]
            for label, cells in lines.items()
        }
        judge = next(iter(completed_rows(rows).values()))[0].facts.judge
        caption = f"{opening} A gain is the judge's wins less its losses, in points of all queries. {judge}"
    return Display(LOGGED, caption, header, lines).only([size > 0 for size in sizes])


def _shares(replies: Replies) -> list[Cell]:
    counts = [(replies.count(*cases), replies.count(*among)) for cases, among in SHARES.values()]
    return [Cell(figure(100 * count / total if total else None)) for count, total in counts]


def _caption(decision: Decision[Measured], metrics: Sequence[MetricDefinition]) -> str:
    if isinstance(decision.row, OnLog):
        scope = "all queries" if decision.row.gain.bounds else "the queries with a known answer"
        return (
            f"Points gained over {first_version(decision.row.frozen)}, on {scope}, with 95% intervals. The "
            "choice goes by the old queries and the replayed ones, from the log's middle; the later ones "
            "only test it. What updates only at the end can gain nothing on the replayed queries."
        )
    seeds = max(len(row.runs) for row in decision.candidates)
    opening = "In percent, at" if all(metric.is_percentage for metric in metrics) else "At"
    means = f", as means of {seeds} seeds" if seeds > 1 else ""
    return f"{opening} the end of the stream{means}.{directions(metrics)}"
