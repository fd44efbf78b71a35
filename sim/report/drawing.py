"""Small matplotlib charts as SVG for the page, whose checkboxes show and hide each row's marks."""

import io
import itertools
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9", "#9467bd", "#808080")
PAPER = "#fffffe"
"""The colour that stands for the page's own background. Black stands for its text."""
DASHES = {"solid": "-", "dashed": "--", "dotted": ":"}
NUMBER: dict[str, Any] = {
    "color": "white",
    "size": 6,
    "weight": "bold",
    "ha": "center",
    "va": "center_baseline",
}
"""The style of a number on a point."""
STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.alpha": 0.12,
    "grid.color": "black",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "evolvesim",
    "text.parse_math": False,
}
_DRAWING = threading.Lock()  # matplotlib's settings are global, and a sweep draws in a thread.


@dataclass(frozen=True)
class Pen:
    """The colour and dash of the row with this index, from 0, everywhere on the page."""

    index: int

    @property
    def colour(self) -> str:
        return COLOURS[self.index % len(COLOURS)]

    @property
    def dash(self) -> str:
        return list(DASHES)[self.index // len(COLOURS) % len(DASHES)]


@dataclass
class Chart:
    """A chart's title and its SVG."""

    title: str
    wide: bool = False
    svg: Markup | None = None


class Canvas:
    """The charts of one page, by section."""

    def __init__(self) -> None:
        self.sections: dict[str, list[Chart]] = {}
        self._serial = itertools.count()

    @contextmanager
    def chart(self, section: str, title: str, wide: bool = False, height: float = 0) -> Iterator[Axes]:
        """Yield the axes of a new chart in `section`. A chart on which nothing is drawn is left out."""
        with _DRAWING, matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
            figure = Figure((7.2, height or 3.2) if wide else (3.5, height or 2.4), layout="constrained")
            axes = figure.subplots()
            yield axes
            if axes.has_data():
                self.sections.setdefault(section, []).append(Chart(title, wide, self._svg(figure)))

    def marks(self, pen: Pen) -> dict[str, Any]:
        """Return the colour of a row's mark, and the id by which the page shows and hides it."""
        return {"color": pen.colour, "gid": f"row-{pen.index}-{next(self._serial)}"}

    def line(self, pen: Pen) -> dict[str, Any]:
        """Return the style of a row's curve."""
        return self.marks(pen) | {"linestyle": DASHES[pen.dash], "marker": "o", "markersize": 2.5}

    def _svg(self, figure: Figure) -> Markup:
        file = io.StringIO()
        figure.savefig(
            file,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
        svg = "<svg" + file.getvalue().partition("<svg")[2]
        svg = svg.replace(": #000000", ": currentColor").replace(f": {PAPER}", ": var(--paper)")
        # Every chart numbers its groups from 1, and a page's ids must differ.
        return Markup(re.sub(r'<g id="(?!row-)[^"]*"', "<g", svg))
