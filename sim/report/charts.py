"""What the charts of runs share. A row's curve is the mean of its seeds."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from sim.metrics.scorecard import POINTS
from sim.report.drawing import Canvas, Pen
from sim.report.subject import Subject
from sim.results.run import Run


def tables_by_row(
    subject: Subject, read: Callable[[Run], pd.DataFrame]
) -> Iterator[tuple[Pen, pd.DataFrame]]:
    """Yield each row's pen and joined tables: of its completed runs, or else of those that there are."""
    for index, runs in enumerate(subject.rows.values()):
        counted = [run for run in runs if run.completed] or runs
        if tables := [table for table in map(read, counted) if len(table)]:
            yield Pen(index), pd.concat(tables)


def draw_curves(
    canvas: Canvas, axes: Axes, subject: Subject, read: Callable[[Run], pd.DataFrame], key: str
) -> None:
    """Draw each row's mean of the column `key` over the episodes, from the table that `read` returns."""
    for pen, table in tables_by_row(subject, read):
        if key in table and len(curve := table.groupby("episode")[key].mean().dropna()):
            # `offline` has no versions between the first and the last to draw a line through.
            style = canvas.line(pen)
            if len(curve) < 3:
                style |= {"linestyle": "none", "markersize": 5}
            axes.plot(curve.index, curve.to_numpy(), **style)
    axes.set_xlabel(subject.card.episode)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def draw_metrics(canvas: Canvas, group: str, subject: Subject, keys: Iterable[str]) -> None:
    """Draw a chart of each of these metrics into `group`."""
    for key in keys:
        metric = subject.card.by_key[key]
        title = f"{metric.name}, lower is better" if metric.lower_is_better else metric.name
        with canvas.chart(group, title) as axes:
            draw_curves(canvas, axes, subject, lambda run: run.metrics, key)
            if metric.is_percentage:
                axes.set(ylim=(-3, 103))
            elif metric.unit != POINTS:
                logarithmic_if_wide(axes)
            axes.set_ylabel(metric.unit)


def logarithmic_if_wide(axes: Axes) -> None:
    """Make the vertical axis logarithmic if its values span more than a factor of 30."""
    if axes.has_data() and axes.dataLim.ymin >= 0 and axes.dataLim.ymax > 30 * axes.dataLim.minposy:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
