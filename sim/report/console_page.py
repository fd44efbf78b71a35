"""A live server's console."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil, nan
from typing import Any
from urllib.parse import urlencode

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from sim.report.drawing import Canvas, Pen
from sim.report.templates import TEMPLATES
from sim.results.storage.activity import MOST_MINUTES, STATES, Activity, Counts, Piece, Status

LEAST_MINUTES, MOST_POINTS, MOST_UPDATES_SHOWN = 10, 60, 30
PAGE_SIZE = 20


@dataclass(frozen=True)
class Heading:
    """What a server serves, and how it learns."""

    model: str
    task: str
    strategy: str
    trigger: str


def console_page(
    heading: Heading,
    status: Status,
    pieces: Sequence[Piece],
    search: Mapping[str, Any],
    id_of: Callable[[int | str], str],
    token: str,
) -> str:
    """Return the console as HTML.

    Args:
        heading: What is served.
        status: The server as it stands.
        pieces: The feedback that the search has found. One more than `PAGE_SIZE` means that there is more.
        search: The parameters of the page's URL.
        id_of: Returns the id that clients know a reply by.
        token: The secret that its forms send.
    """
    activity, now = status.activity, time.time()
    recent = activity.updates[-MOST_UPDATES_SHOWN:]
    older = [
        entry
        for entry in activity.updates[:-MOST_UPDATES_SHOWN]
        if entry.is_stored or entry.version == search.get("version", -1)
    ]
    return TEMPLATES.get_template("console.html").render(
        heading=heading,
        status=status,
        total=activity.total,
        updates=[*older, *recent][::-1],
        pieces=pieces[:PAGE_SIZE],
        has_more=len(pieces) > PAGE_SIZE,
        states=STATES,
        search=search,
        link=lambda **changes: f"./?{urlencode({**search, **changes})}",
        id_of=id_of,
        token=token,
        charts=_charts(activity, int(now // 60)).sections,
        now=now,
        moment=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds)),
    )


def notice_page(title: str, message: str) -> str:
    """Return a page that stands in for the console, with one message."""
    return TEMPLATES.get_template("notice.html").render(title=title, message=message)


def _charts(activity: Activity, now: int) -> Canvas:
    canvas = Canvas()
    ages = [now - minute for minute in activity.minutes if 0 <= now - minute < MOST_MINUTES]
    if not ages:
        return canvas
    span = max(LEAST_MINUTES, max(ages) + 1)
    width = ceil(span / MOST_POINTS)
    bins = [Counts() for _ in range(ceil(span / width))]
    for age in ages:
        bins[age // width].add(activity.minutes[now - age])
    times = [datetime.fromtimestamp(60 * (now - width * place), UTC) for place in range(len(bins))]
    series = {"Queries a minute": [counts.queries / width for counts in bins]}
    if any(counts.feedback for counts in bins):
        rates = [100 * counts.errors / counts.feedback if counts.feedback else nan for counts in bins]
        series["Errors, in percent of the feedback"] = rates
    releases = [
        datetime.fromtimestamp(entry.time // 60 * 60, UTC) for entry in activity.updates if entry.version
    ]
    for index, (title, values) in enumerate(series.items()):
        with canvas.chart("traffic", title) as axes:
            axes.plot(times, values, clip_on=False, **canvas.line(Pen(index)))  # type: ignore[arg-type]
            marks = sorted({moment for moment in releases if moment >= times[-1]})
            style = {"colors": "black", "linestyles": ":", "alpha": 0.4, "gid": f"row-releases-{index}"}
            axes.vlines(marks, 0, 1, transform=axes.get_xaxis_transform(), clip_on=False, **style)  # type: ignore[arg-type]
            axes.set(xlim=(times[-1], times[0]), ylim=(0, 100 if index else None))
            locator = AutoDateLocator(minticks=3, maxticks=6)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    return canvas
