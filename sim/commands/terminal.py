"""What the user sees while a command works. Everything else that is printed goes to a log file."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from sim.core.wording import duration, printable
from sim.metrics.scorecard import POINTS, Metrics, Scorecard
from sim.results.directory import LOG
from sim.runtime.observer import Observer

if TYPE_CHECKING:
    from sim.results.run import Run

PIPE_WIDTH = 200


def open_console(descriptor: int) -> Console:
    """Return a console on a copy of `descriptor`, which `Terminal.working_in` does not divert."""
    stream = os.fdopen(os.dup(descriptor), "w", encoding="utf-8", errors="replace")
    width = None if stream.isatty() else PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(map(printable, header)):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def seconds_left(elapsed: float, done: int, total: int, at_once: int) -> float | None:
    """Estimate the seconds left, or return None before any work has ended and in the last round.

    It counts rounds of `at_once` pieces, since the first piece to end has others nearly done beside it.
    """
    over, rounds = ceil(done / at_once), ceil(total / at_once)
    return elapsed / over * (rounds - over) if 0 < over < rounds else None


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
            SpinnerColumn(),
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
        self._first_progress: tuple[float, int] | None = None

    @contextmanager
    def working_in(self, directory: Path, local: bool = False, announce: bool = True) -> Iterator[None]:
        self.directory = directory
        if announce:
            self.note(f"Writing to {directory}")
        if local:  # A debugger needs the terminal, and a strategy's prints belong on it.
            self._bar.disable = True
            (directory / LOG).touch()
            yield
            return
        with ExitStack() as stack, (directory / LOG).open("ab") as log:
            # By descriptor, since much of the chatter comes from C++.
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                descriptor = stream.fileno()
                original = os.dup(descriptor)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, descriptor)
                stack.callback(stream.flush)
                os.dup2(log.fileno(), descriptor)
            if not self._bar.disable:
                stack.enter_context(self._bar)
            yield

    def stage(self, text: str) -> None:
        self._bar.update(self._task, description=printable(text))
        if self._bar.disable and self._first_progress is None:
            self.note(f"{text}...")

    def note(self, text: str, style: str | None = None) -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.console.print(Text.assemble(("Warning: ", "yellow"), printable(text)), soft_wrap=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
        """Print a table, with no cell cut short. The columns after the first `text_columns` hold numbers."""
        table = _table(header, rows, text_columns)
        for line in self.console.render_lines(table, self.console.options.update_width(10_000), pad=False):
            self.note("".join(segment.text for segment in line).rstrip())

    def before_and_after(self, run: "Run") -> None:
        """Show each metric of a run at its start and at its end."""
        card = run.scorecard
        rows = [
            (
                *(key, card.meanings[key], card.reading(key, first), card.reading(key, last)),
                *(card.reading(key, last - first, signed=True), card.reading(key, mean)),
            )
            for key, first, mean, last in run.table.dropna(how="all").itertuples()
        ]
        self.table(("metric", card.heading, "before", "after", "change", "mean"), rows, text_columns=2)

    def standings(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        room = max(3, self.console.height // 2)
        self._bar.above = _table(header, rows[:room], text_columns=2) if rows else None

    def episode(self, card: Scorecard, number: int, total: int, examples: int, metrics: Metrics) -> None:
        # Differences wait for the last table, so that a line fits a terminal.
        widths = {metric.key: max(5, len(metric.key)) for metric in card.metrics if metric.unit != POINTS}
        if number == 0:
            self._first_progress = None  # After a restart, the pace so far says nothing.
            names = "".join(f" {key:>{width}}" for key, width in widths.items())
            self.console.print(f"{card.episode:>7}{card.examples:>8}{names}     left", style="bold")
        cells = "".join(f" {card.reading(key, metrics[key], ''):>{width}}" for key, width in widths.items())
        left = self._advance(number, total)
        self.note(f"{f'{number}/{total}':>7}{examples if number else '':>8}{cells}{left:>9}".rstrip())

    def resumed(self, card: Scorecard, number: int, total: int, baseline: Metrics) -> None:
        self.episode(card, 0, total, 0, baseline)
        self.note(f"Going on from the checkpoint after {card.episode} {number}.")
        self._first_progress = time.monotonic(), number

    def progress(self, done: int, total: int, text: str, at_once: int = 1) -> None:
        left = self._advance(done, total, at_once)
        self.note(f"[{done}/{total}] {text}" + (f" ({left} left)" if left else ""))

    def _advance(self, done: int, total: int, at_once: int = 1) -> str:
        """Move the bar, and return the time left at the pace so far."""
        self._first_progress = since, done_then = self._first_progress or (time.monotonic(), done)
        seconds = seconds_left(time.monotonic() - since, done - done_then, total - done_then, at_once)
        left = duration(seconds) if seconds else ""
        self._bar.update(self._task, completed=done, total=total, left=left and f"{left} left")
        return left
