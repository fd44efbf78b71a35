"""Rows of an Excel workbook."""

import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice, product
from typing import Any, TextIO
from zipfile import BadZipFile

from sim.data.rows import Columns, Rows, Skip, column_name
from sim.data.tables import ABOVE_HEADER, MOST_LINES_ABOVE_HEADER, check_header


def workbook_rows(columns: Columns, skip: Skip, file: TextIO) -> Rows:
    """Yield the rows of every sheet that has a header, with each cell as text."""
    import openpyxl  # Checking a config imports this module, and should not wait for openpyxl.

    has_header, unread = False, list[str]()
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles, which are not read.
            sheets = openpyxl.load_workbook(file.buffer, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs store a size that is too small.
            rows = enumerate((list(map(_text, cells)) for cells in sheet.iter_rows(values_only=True)), 1)
            head, name = list(islice(rows, MOST_LINES_ABOVE_HEADER)), f"sheet '{sheet.title}'"
            if (start := _find_header(head, columns)) is not None:
                has_header = True
                for number in (number for number, cells in head[:start] if any(cells)):
                    skip(f"{name}, row {number}", ABOVE_HEADER)
                yield from _named_rows(chain(head[start:], rows), name, columns)
            elif any(any(cells) for _, cells in head):
                skip(name, "it has no header")
                unread += [", ".join(filter(None, cells)) for _, cells in head]
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"it is not an Excel workbook, or is damaged ({error})") from error
    if not has_header:
        raise columns.missing_header(unread)


def _find_header(head: list[tuple[int, list[str]]], columns: Columns) -> int | None:
    for loosely, (number, cells) in product((False, True), head):
        if columns.is_header(list(map(column_name, cells)), loosely):
            return number - 1
    return None


def _named_rows(rows: Iterator[tuple[int, list[str]]], sheet: str, columns: Columns) -> Rows:
    header: list[str] = []
    for number, cells in rows:
        names = list(map(column_name, cells))
        if not header or columns.follows(header, names):
            check_header(header := names, columns)
        elif any(names):
            yield f"{sheet}, row {number}", dict(zip(header, cells + [""] * len(header), strict=False))


def _text(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.time() == time():  # Excel keeps a date as its midnight.
        return cell.date().isoformat()
    return "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell)
