"""Rows of a CSV file, a TSV file or an Excel workbook, as people and programs really save them."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from itertools import chain, islice, product
from typing import Any, TextIO
from zipfile import BadZipFile

from sim.data.rows import BYTE_ORDER_MARK, MOST_CHARACTERS, TOO_LONG, Columns, Rows, Skip, column_name

DELIMITERS = "\t,;|"
"""The tab is first, since a header of one name fits them all, and a text is least likely to hold it."""
MOST_LINES_ABOVE_HEADER = 50
LONGEST_HEADER_LINE = 100_000
ABOVE_HEADER = "it is above the header"
MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def table_rows(columns: Columns, skip: Skip, file: TextIO) -> Rows:
    """Yield each row under a header. Exports that were joined are each read by their own."""
    csv.field_size_limit(MOST_CHARACTERS)
    # Each of several exports that were joined may bring its own mark.
    lines = (line.lstrip(BYTE_ORDER_MARK) for line in file)
    head = list(islice(lines, 2 * MOST_LINES_ABOVE_HEADER))
    found = columns.find_header(_possible_headers(head))
    if found is None:
        raise columns.missing_header(head)
    start, delimiter = found
    for number, line in enumerate(head[:start], 1):
        if line.replace(delimiter, "").strip():
            skip(f"line {number}", ABOVE_HEADER)
    table: _Table | None = None
    for place, cells, row_lines in _split_rows(chain(head[start:], lines), start, delimiter):
        names = list(map(column_name, cells))
        is_header = table is None or columns.follows(table.header, names)
        if is_header:
            if table:
                table.end()
            table = _Table(names, columns, delimiter)
        assert table
        if _swallows_rows(row_lines, delimiter, len(table.header), len(cells)):
            raise ValueError(
                f"a quote that opens on {place} takes in the rows after it. If it belongs to the text, put "
                "the cell in quotes and double it; if the rows are one, save the file as JSON Lines"
            )
        if any(names) and not is_header:
            yield place, table.named(place, cells)
    assert table
    table.end()


def _check_header(header: list[str], columns: Columns) -> None:
    """Raise if two of the columns that are read have one name."""
    read = ("id", "kind", *columns.required, *columns.optional, *columns.one_of, *columns.others)
    if repeated := [name for name in read if header.count(name) > 1]:
        raise ValueError(f"two columns are named '{repeated[0]}'")


class _Table:
    """The rows under one header, which it checks for missing and for extra cells."""

    def __init__(self, header: list[str], columns: Columns, delimiter: str) -> None:
        _check_header(header, columns)
        self.header, self._delimiter = header, delimiter
        self._needed = {*columns.required, *columns.optional, *columns.one_of}
        self._rows, self._widths = 0, set[int]()
        self._first_wide: tuple[str, int] | None = None

    def named(self, place: str, cells: list[str]) -> dict[str, str]:
        header = self.header
        self._rows += 1
        self._widths.add(len(cells))
        if len(cells) == len(header) and not self._first_wide:  # As nearly every row is.
            return dict(zip(header, cells, strict=True))
        if "".join(cells[len(header) :]).strip():
            raise self._too_wide(place, len(cells))
        if len(cells) > len(header):
            self._first_wide = self._first_wide or (place, len(cells))
        # Some programs end every row with a delimiter. In some rows alone, an empty cell too many is a shift.
        if self._first_wide and len(self._widths) > 1:
            raise self._too_wide(*self._first_wide)
        if missing := [name for name in header[len(cells) :] if name in self._needed]:
            raise ValueError(
                f"{place} ends before its '{missing[0]}' cell. If that is empty, end the line with "
                f"{self._delimiter!r}; if it is no record, delete it"
            )
        return dict(zip(header, cells + [""] * len(header), strict=False))

    def end(self) -> None:
        if self._first_wide and self._rows == 1:
            raise self._too_wide(*self._first_wide)

    def _too_wide(self, place: str, cells: int) -> ValueError:
        return ValueError(
            f"{place} has more cells than the header: {cells} under {len(self.header)} names. "
            f"Quote any text that holds {self._delimiter!r}"
        )


def _split_rows(
    lines: Iterable[str], start: int, delimiter: str
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield the place, the cells and the lines of each row. `start` lines of the file came before."""
    row_lines: list[str] = []

    def noted(line: str) -> str:
        row_lines.append(line)
        return line

    reader = csv.reader(map(noted, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"line {start + reader.line_num + 1}"
        row_lines.clear()
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise ValueError(f"the row on {place} is {TOO_LONG}; check its quotes") from error
            raise ValueError(f"the row on {place} is malformed ({error}); check its quotes") from error
        if cells is None:
            return
        yield place, cells, row_lines


def _swallows_rows(lines: list[str], delimiter: str, columns: int, cells: int) -> bool:
    """Tell whether a row's several lines would each be a row, but for a quote."""
    if len(lines) == 1:
        return False
    mark, telling = re.escape(delimiter), [lines[0], lines[-1]]
    quoted_cell = re.compile(rf'(?<![^{mark}])( *)"(?:[^"]|"")*+"(?={mark}|$)')
    if delimiter != "\t":
        mark += r"(?!(?<=\d.)\d{3}\b)"  # Not the comma of thousands.
        if f"{delimiter} " in quoted_cell.sub(r"\1", "".join(lines)):
            telling = list(filter(str.strip, lines))  # Cells are parted as prose is, so two lines say little.
        else:
            mark += "(?! )"
    counts = [len(re.split(mark, quoted_cell.sub("_", line))) for line in telling]
    if delimiter == "\t" and 3 <= counts[0] == counts[1] <= columns < sum(counts) - 1:
        return True  # A tab is rare in text, so any rows that leave out their last columns count.
    return set(counts) <= {columns, cells}


def _possible_headers(lines: list[str]) -> Iterator[tuple[tuple[int, str], list[str]]]:
    """Yield the cells of the row that starts on each line, with each delimiter, after those two."""
    for index, delimiter in product(range(MOST_LINES_ABOVE_HEADER), DELIMITERS):
        near = (line[:LONGEST_HEADER_LINE] for line in lines[index : index + MOST_LINES_ABOVE_HEADER])
        yield (index, delimiter), next(csv.reader(near, delimiter=delimiter, skipinitialspace=True), [])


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
            start = columns.find_header([(number - 1, cells) for number, cells in head])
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


def _named_rows(rows: Iterator[tuple[int, list[str]]], sheet: str, columns: Columns) -> Rows:
    header: list[str] = []
    for number, cells in rows:
        names = list(map(column_name, cells))
        if not header or columns.follows(header, names):
            header = names
            _check_header(header, columns)
        elif any(names):
            yield f"{sheet}, row {number}", dict(zip(header, cells + [""] * len(header), strict=False))


def _text(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.time() == time():  # Excel keeps a date as its midnight.
        return cell.date().isoformat()
    return "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell)
