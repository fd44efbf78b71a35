"""A live server's status page."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil, nan

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from sim.report.drawing import Canvas, Pen
from sim.report.templates import TEMPLATES
from sim.results.storage.activity import MOST_MINUTES, Activity, Counts, Status

LEAST_MINUTES, MOST_POINTS, MOST_UPDATES_SHOWN = 10, 60, 30
MOST_FEEDBACK_SHOWN = 30


@dataclass(frozen=True)
class Heading:
    """What a server serves, and how it learns."""

    model: str
    task: str
    strategy: str
    trigger: str


def status_page(heading: Heading, status: Status, id_prefix: str) -> str:
    """Return the page as HTML. A reply's id is `id_prefix` and its number."""
    activity, now = status.activity, time.time()
    recent = activity.updates[-MOST_UPDATES_SHOWN:]
    older = [entry for entry in activity.updates[:-MOST_UPDATES_SHOWN] if entry.is_stored]
    return TEMPLATES.get_template("status.html").render(
        heading=heading,
        status=status,
        total=activity.total,
        updates=[*older, *recent][::-1],
        id_prefix=id_prefix,
        most_shown=MOST_FEEDBACK_SHOWN,
        charts=_charts(activity, int(now // 60)).sections,
        now=now,
        moment=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds)),
    )


def _charts(activity: Activity, now: int) -> Canvas:
    canvas = Canvas()
    ages = [now - minute for minute in activity.minutes if 0 <= now - minute < MOST_MINUTES]
    if not ages:
        return canvas
    span = max(LEAST_MINUTES, max(ages) + 1)
    width = ceil(span / MOST_POINTS)
    bins = [Counts() for _ in range(ceil(span / width))]
    for age in ages:
        total, counts = bins[age // width], activity.minutes[now - age]
        for name, count in vars(counts).items():
            setattr(total, name, getattr(total, name) + count)
    times = [datetime.fromtimestamp(60 * (now - width * place), UTC) for place in range(len(bins))]
    series = {"Queries a minute": [counts.queries / width for counts in bins]}
    if any(counts.feedback for counts in bins):
        rates = [100 * counts.errors / counts.feedback if counts.feedback else nan for counts in bins]
        series["Errors, in percent of the feedback"] = rates
    for index, (title, values) in enumerate(series.items()):
        with canvas.chart("traffic", title) as axes:
            axes.plot(times, values, clip_on=False, **canvas.line(Pen(index)))  # type: ignore[arg-type]
            axes.set(xlim=(times[-1], times[0]), ylim=(0, 100 if index else None))
            locator = AutoDateLocator(minticks=3, maxticks=6)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    return canvas
