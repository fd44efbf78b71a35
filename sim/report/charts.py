"""The report's charts. A row's curve is the mean of its seeds."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from sim.core.samples import KINDS
from sim.core.wording import capitalised, counted
from sim.metrics.scorecard import POINTS
from sim.models.anatomy import place_of
from sim.report.drawing import COLOURS, NUMBER, Canvas, Chart, Pen
from sim.report.subject import Subject
from sim.results.run import Run

PENALTY, RECORDED = "penalty_norm.", "recorded."
MOST_POINTS_WITH_FROZEN = 6


def draw_charts(subject: Subject) -> dict[str, list[Chart]]:
    """Return the charts of a report on runs, by section."""
    canvas = Canvas()
    if len(subject.rows) > 2:
        _trade_offs(canvas, subject)
    _frontiers(canvas, subject)
    _metrics(canvas, subject)
    _sources(canvas, subject)
    _weight_shift(canvas, subject)
    _stream(canvas, subject)
    _gradients(canvas, subject)
    _recorded(canvas, subject)
    return canvas.sections


def _tables(subject: Subject, read: Callable[[Run], pd.DataFrame]) -> Iterator[tuple[Pen, pd.DataFrame]]:
    """Yield each row's pen and joined tables: of its completed runs, or else of those that there are."""
    for index, runs in enumerate(subject.rows.values()):
        counted = [run for run in runs if run.completed] or runs
        if tables := [table for table in map(read, counted) if len(table)]:
            yield Pen(index), pd.concat(tables)


def _curves(
    canvas: Canvas, axes: Axes, subject: Subject, read: Callable[[Run], pd.DataFrame], key: str
) -> None:
    for pen, table in _tables(subject, read):
        if key in table and len(curve := table.groupby("episode")[key].mean().dropna()):
            # `offline` has no versions between the first and the last to draw a line through.
            style = canvas.line(pen)
            style |= {"linestyle": "none", "markersize": 5} if len(curve) < 3 else {}
            axes.plot(curve.index, curve.to_numpy(), **style)
    axes.set_xlabel(subject.card.episode)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _trade_offs(canvas: Canvas, subject: Subject) -> None:
    card = subject.card
    # A model that never changes lies far from the others, and would crowd them into a corner.
    moving = subject.table.query("update_steps > 0")
    table = moving if len(moving) > MOST_POINTS_WITH_FROZEN else subject.table
    for learned in card.learning:
        x, y, title = card.kept.key, learned.key, f"{capitalised(learned.title)}, against {card.kept.title}"
        with canvas.chart("trade_offs", title, height=3.3) as axes:
            for index, row in table.dropna(subset=[x, y]).iterrows():
                layer = {"zorder": 3 + index}
                axes.plot(
                    row[x], row[y], "o", ms=11, mec="white", mew=0.5, **canvas.marks(Pen(index)) | layer
                )
                number = canvas.marks(Pen(index)) | layer | NUMBER
                axes.text(row[x], row[y], str(index + 1), **number)
            axes.set(xlabel=card.kept.label, ylabel=learned.label)
            axes.margins(0.1)


def _frontiers(canvas: Canvas, subject: Subject) -> None:
    runs = [
        (Pen(index), run)
        for index, own in enumerate(subject.rows.values())
        for run in own
        if len(run.margins)
    ]
    for x in ("ukr", "far"):
        if not runs or runs[0][1].frontier[x].isna().all():
            continue
        across, up = subject.card.by_key[x], subject.card.by_key["ekg"]
        with canvas.chart(
            "frontiers", f"{capitalised(up.title)}, against {across.title}", height=3.3
        ) as axes:
            axes.plot(x, "ekg", data=runs[0][1].frontier.query("model == 'initial'"), color="black", zorder=3)
            for pen, run in runs:
                style = canvas.line(pen)
                style |= {"marker": None, "linewidth": 1}
                axes.plot(x, "ekg", data=run.frontier.query("model == 'final'"), **style)
                axes.plot(run.table["final"][x], run.table["final"]["ekg"], "o", ms=5, **canvas.marks(pen))
            axes.set(xlabel=across.label, ylabel=up.label)


def _metrics(canvas: Canvas, subject: Subject) -> None:
    card = subject.card
    for key in dict.fromkeys([*card.headline, *card.by_key]):
        metric, section = card.by_key[key], "metrics" if key in card.headline else "other_metrics"
        with canvas.chart(section, metric.name + ", lower is better" * metric.lower_is_better) as axes:
            _curves(canvas, axes, subject, lambda run: run.metrics, key)
            if metric.is_percentage:
                axes.set(ylim=(-3, 103))
            elif metric.unit != POINTS:
                _logarithmic_if_wide(axes)
            axes.set_ylabel(metric.unit)


def _sources(canvas: Canvas, subject: Subject) -> None:
    def of_source(name: str, role: str, run: Run) -> pd.DataFrame:
        table = run.sources.reindex(columns=["episode", "source", "role", "accuracy"])
        return table[table["source"].eq(name) & table["role"].eq(role)]

    rows = (row for run in subject.runs for row in run.sources.to_dict("records"))
    for (name, role), size in {(row["source"], row["role"]): row["size"] for row in rows}.items():
        with canvas.chart("sources", f"{name} ({role}, {counted(size, 'sample')})") as axes:
            _curves(canvas, axes, subject, partial(of_source, name, role), "accuracy")
            axes.set(ylim=(-3, 103), ylabel="%")


def _weight_shift(canvas: Canvas, subject: Subject) -> None:
    with canvas.chart(
        "shift", "Mean absolute change of a weight, from the first version to the last", True
    ) as axes:
        for pen, table in _tables(subject, lambda run: run.weight_shift):
            layers = table.assign(
                total=table["mean_shift"] * table["size"],
                layer=table["parameter"].map(lambda name: place_of(name).block),
            )
            sums = layers.groupby("layer", sort=False)[["total", "size"]].sum()
            order = sorted(sums.index, key=lambda layer: layer == "other")
            axes.plot(order, (sums["total"] / sums["size"])[order].to_numpy(), **canvas.line(pen))
        axes.set_ylim(bottom=0)
        axes.tick_params("x", labelrotation=45)


def _stream(canvas: Canvas, subject: Subject) -> None:
    run = max(subject.runs, key=lambda run: len(run.queries))
    if run.queries.empty:
        return
    kinds = list(dict.fromkeys([*KINDS, *run.queries["kind"]]))
    counts = pd.crosstab(run.queries["episode"], run.queries["kind"]).reindex(columns=kinds, fill_value=0)
    with canvas.chart("stream", f"Queries of each kind, with seed {run.summary['seed']}", True) as axes:
        below = counts.cumsum(axis=1) - counts
        for kind, colour in zip(kinds, ("#bbbbbb", *COLOURS), strict=False):
            axes.bar(counts.index, counts[kind], 0.9, below[kind], label=kind, color=colour)
        axes.set(xlabel="episode", ylabel="queries")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(ncols=len(kinds), loc="lower center", bbox_to_anchor=(0.5, 1))


def _gradients(canvas: Canvas, subject: Subject) -> None:
    penalties = sorted({name for run in subject.runs for name in run.updates if name.startswith(PENALTY)})
    titles = {
        "conflict": "Share of steps on which errors and replay conflict",
        "cosine": "Cosine of the two gradients",
        "loss_norm": "Norm of the loss's gradient",
        **{name: f"Norm of the gradient of {name.removeprefix(PENALTY)}'s penalty" for name in penalties},
    }
    for key, title in titles.items():
        with canvas.chart("gradients", title) as axes:
            _curves(canvas, axes, subject, lambda run: run.updates, key)
            if "norm" in key:
                _logarithmic_if_wide(axes)


def _recorded(canvas: Canvas, subject: Subject) -> None:
    for key in sorted({name for run in subject.runs for name in run.updates if name.startswith(RECORDED)}):
        with canvas.chart("recorded", key.removeprefix(RECORDED)) as axes:
            _curves(canvas, axes, subject, lambda run: run.updates, key)


def _logarithmic_if_wide(axes: Axes) -> None:
    if axes.has_data() and axes.dataLim.ymin >= 0 and axes.dataLim.ymax > 30 * axes.dataLim.minposy:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
