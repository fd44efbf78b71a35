"""Tables as lines of text that fit a console."""

from collections.abc import Iterator, Sequence
from textwrap import fill

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sim.core.wording import printable

HEADING_WIDTH = 10


def wrapped(heading: str, width: int = 0) -> str:
    """Return a heading on as many lines as keep it within `width`, or else within its longest word."""
    return fill(heading, max(width, HEADING_WIDTH), break_long_words=False, break_on_hyphens=False)


def make_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> Table:
    """Return a table whose columns after the first `text_columns` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(map(printable, header)):
        heading = Text(wrapped(name, max((len(row[index]) for row in rows), default=0)))
        table.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def fitted_lines(
    console: Console, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int
) -> Iterator[str]:
    """Yield a table with no cell cut short. If it is too wide, it goes on below, beside its first column."""

    def lines_of(columns: Sequence[int]) -> list[str]:
        head, *body = ([row[index] for index in columns] for row in (header, *rows))
        table = make_table(head, body, sum(index < text_columns for index in columns))
        lines = console.render_lines(table, console.options.update_width(10_000), pad=False)
        return ["".join(segment.text for segment in line).rstrip() for line in lines]

    shown = [0]
    for column in range(1, len(header)):
        if shown[1:] and max(map(len, lines_of([*shown, column]))) > console.width:
            yield from lines_of(shown)[:-1]
            shown = [0]
        shown.append(column)
    yield from lines_of(shown)
