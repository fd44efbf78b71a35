"""Rows of an Excel workbook."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice, product
from typing import Any, TextIO
from zipfile import BadZipFile

from sim.data.rows import Columns, Rows, Skip, column_name
from sim.data.tables import ABOVE_HEADER, MOST_LINES_ABOVE_HEADER, check_header

MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def workbook_rows(columns: Columns, skip: Skip, file: TextIO) -> Rows:
    """Yield the rows of every visible sheet that has a header, with each cell as text."""
    import openpyxl  # Checking a config imports this module, and should not wait for openpyxl.

    has_header, unread = False, list[str]()
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles, which are not read.
            sheets = openpyxl.load_workbook(file.buffer, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            name = f"sheet '{sheet.title}'"
            if sheet.sheet_state != "visible":
                skip(name, "it is hidden")
                continue
            rows = _numbered_rows(sheet)
            head = list(islice(rows, MOST_LINES_ABOVE_HEADER))
            start = _find_header(head, columns)
            if start is not None:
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


def _numbered_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield a sheet's rows. A cell that is merged over several rows has its value in each."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # openpyxl tells merged cells only if it loads a sheet whole.
        ranges = [range_boundaries(found.decode()) for found in MERGED_RANGE.findall(source.read())]
    last_rows = {(top, left - 1): bottom for left, top, _, bottom in ranges}
    merged: dict[int, tuple[int, str]] = {}  # By column: the last row, and the value.
    sheet.reset_dimensions()  # Some programs store a size that is too small.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(map(_text, values))
        if ranges and any(cells):
            cells += [""] * (max(merged, default=-1) + 1 - len(cells))
            for column, text in enumerate(cells):
                if (number, column) in last_rows:
                    merged[column] = last_rows[number, column], text
                elif column in merged and number <= merged[column][0]:
                    cells[column] = merged[column][1]
        yield number, cells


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
            header = names
            check_header(header, columns)
        elif any(names):
            yield f"{sheet}, row {number}", dict(zip(header, cells + [""] * len(header), strict=False))


def _text(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.time() == time():  # Excel keeps a date as its midnight.
        return cell.date().isoformat()
    return "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell)
