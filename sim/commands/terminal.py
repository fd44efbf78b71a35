"""What the user sees while a command works. Everything else that is printed goes to a log file."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from textwrap import TextWrapper
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from sim.commands.tables import fitted_lines, make_table, wrapped
from sim.core.files import private
from sim.core.wording import duration, printable
from sim.metrics.scorecard import Metrics, Scorecard
from sim.results.storage.directory import LOG
from sim.runtime.observer import Observer

if TYPE_CHECKING:
    from sim.results.advice.display import Display

PIPE_WIDTH, WIDEST_PROSE = 200, 120
SECONDS_BETWEEN_LINES = (10, 300)
"""Without a terminal, progress gets a line after a tenth of the time so far, within these bounds."""


def open_console(descriptor: int) -> Console:
    """Return a console on a copy of `descriptor`, which `Terminal.working_in` does not divert."""
    stream = os.fdopen(os.dup(descriptor), "w", encoding="utf-8", errors="replace")
    width = None if stream.isatty() else PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


@dataclass
class Pace:
    """When some work was first seen, in seconds, and how much of it was done then."""

    since: float
    done: float

    def seconds_left(self, now: float, done: float, total: float) -> float | None:
        """Return the time left at the pace so far, or None before there is a pace and at the end."""
        return (now - self.since) / (done - self.done) * (total - done) if self.done < done < total else None


class _Bar(Progress):
    above: Table | None = None

    def get_renderables(self) -> Iterable[RenderableType]:
        if self.above is not None:
            yield self.above
        yield from super().get_renderables()


class Terminal(Observer):
    """The command line's observer, which prints notes, tables and a progress bar."""

    keeps_log = True

    def __init__(self) -> None:
        self.console = open_console(1)
        self.directory: Path | None = None
        columns = (TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn())
        self._bar = _Bar(
            SpinnerColumn(finished_text=" "),
            *columns,
            TextColumn("{task.fields[left]}"),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None, left="")
        self._paces: dict[str, Pace] = {}
        self._last_line = 0.0

    @contextmanager
    def working_in(self, directory: Path, local: bool = False, announce: bool = True) -> Iterator[None]:
        self.directory = directory
        if announce:
            self.note(f"Writing to {directory}")
        if local:  # A debugger needs the terminal, and a strategy's prints belong on it.
            self._bar.disable = True
            private(directory / LOG)
            yield
            return
        with ExitStack() as stack, private(directory / LOG).open("ab") as log:
            # By descriptor, since much of the chatter comes from C++.
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                descriptor = stream.fileno()
                original = os.dup(descriptor)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, descriptor)
                stack.callback(stream.flush)
                os.dup2(log.fileno(), descriptor)
            with self.showing_progress():
                yield

    def showing_progress(self) -> AbstractContextManager[object]:
        """Return the block in which the bar is shown, if there is a terminal for it."""
        return nullcontext() if self._bar.disable else self._bar

    def stage(self, text: str) -> None:
        self._move_bar(text, 0, 0, "")
        if self._bar.disable:
            self.note(f"{text}...")

    def note(self, text: str, style: str | None = None) -> None:
        # A sentence may be broken between its words. A path, a command or a table must stay whole.
        is_prose = self.console.is_terminal and text.endswith(".") and "\n" not in text
        self.console.print(self._filled(text) if is_prose else printable(text), style=style, soft_wrap=True)

    def warn(self, text: str) -> None:
        warning = Text(printable(f"Warning: {text}") if "\n" in text else self._filled(f"Warning: {text}"))
        warning.stylize("yellow", 0, len("Warning:"))
        self.console.print(warning, soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
        """Print a table. The columns after the first `text_columns` hold numbers."""
        self.note("\n".join(fitted_lines(self.console, header, rows, text_columns)))

    def display(self, display: "Display") -> None:
        """Print a table of results, under its caption."""
        self.paragraph(display.caption)
        self.table(display.header, display.lines())

    def paragraph(self, text: str, indent: int = 0) -> None:
        """Print prose, which on a terminal is broken between words."""
        self.console.print(self._filled(text, indent), soft_wrap=True)

    def standings(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        room = max(3, self.console.height // 2)
        self._bar.above = make_table(header, rows[:room], text_columns=2) if rows else None

    def episode(self, card: Scorecard, number: int, total: int, examples: int, metrics: Metrics) -> None:
        if number == 0:
            # The other metrics wait for the last table, so that a line fits a terminal.
            keys = [*card.means.values(), *(key for key in card.headline if metrics[key] is not None)]
            self._columns = {key: wrapped(card.by_key[key].name).splitlines() for key in keys}
            headings = [[card.episode.capitalize()], [card.examples.capitalize()], *self._columns.values()]
            headings.append(["Time", "left"])
            self._widths = [max(5, *map(len, lines)) for lines in headings]
            for line in range(-max(map(len, headings)), 0):
                self._row([lines[line] if -line <= len(lines) else "" for lines in headings], "bold")
        left = self._time_left(card.episode, number, total)
        self._move_bar(f"{card.episode.capitalize()} {min(number + 1, total)}", number, total, left)
        cells = [card.reading(key, metrics[key], "") for key in self._columns]
        self._row([f"{number}/{total}", str(examples) if number else "", *cells, left])

    def resumed(self, card: Scorecard, number: int, total: int, baseline: Metrics) -> None:
        self.episode(card, 0, total, 0, baseline)
        self.note(f"Going on from the checkpoint after {card.episode} {number}.")
        self._paces[card.episode] = Pace(time.monotonic(), number)

    def progress(self, work: str, done: float, total: float) -> None:
        is_new = work not in self._paces
        left = self._time_left(work, done, total)
        now = time.monotonic()
        self._move_bar(work if total or not done else f"{work}: {done:,}", done, total, left)
        least, most = SECONDS_BETWEEN_LINES
        is_due = now - self._last_line >= min(max((now - self._paces[work].since) / 10, least), most)
        if self._bar.disable and (is_new or (is_due and done)):
            self._last_line = now
            amount = f"{done / total:.0%}" if total else f"{done:,}"
            if left:
                amount += f", {left} left"
            self.note(f"{work}: {amount}" if done else f"{work}...")

    def _time_left(self, work: str, done: float, total: float) -> str:
        if not done or work not in self._paces:  # What came before its start says nothing of its pace.
            self._paces[work] = Pace(time.monotonic(), done)
        seconds = self._paces[work].seconds_left(time.monotonic(), done, total)
        return duration(seconds) if seconds else ""

    def _move_bar(self, text: str, done: float, total: float, left: str) -> None:
        self._bar.tasks[0].total = total or None  # `update` cannot take a total away again.
        self._bar.update(
            self._task, description=printable(text), completed=done, left=left and f"{left} left"
        )

    def _row(self, cells: Sequence[str], style: str | None = None) -> None:
        self.note("  ".join(map(str.rjust, cells, self._widths)).rstrip(), style)

    def _filled(self, text: str, indent: int = 0) -> str:
        width = min(self.console.width, WIDEST_PROSE) if self.console.is_terminal else sys.maxsize
        margin = " " * indent
        wrapper = TextWrapper(width, margin, margin, break_long_words=False, break_on_hyphens=False)
        return wrapper.fill(printable(text))
