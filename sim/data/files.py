"""Rows of a data file, each with the place where a user would look for it."""

import csv
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sim.core.errors import InputError

Rows = Iterator[tuple[str, Any]]
DELIMITERS = ",;\t|"
MOST_CHARACTERS = 10_000_000
"""The most characters in a record."""
TOO_LONG = f"longer than the limit of {MOST_CHARACTERS:,} characters"
LONGEST_TOKEN = 20
"""The most characters in a token. It only bounds a first guess, so that no huge text is tokenised whole."""
MOST_LINES_ABOVE_HEADER = 50
LONGEST_HEADER_LINE = 100_000
BYTE_ORDER_MARK = "\ufeff"
NOT_SPACE = re.compile(rf"[^\s{BYTE_ORDER_MARK}]")


@dataclass(frozen=True)
class Columns:
    """The columns that a task reads from a table."""

    required: Sequence[str] = ()
    """The columns that every table has. The row that names them all is the header."""
    optional: Sequence[str] = ()


Readers = Mapping[str, Callable[[bytes], Rows]]


def readers_for(columns: Columns) -> Readers:
    """Return a reader for each suffix. Tables can be read only if some columns are required."""
    from_json, from_table = partial(_json_rows, columns), partial(_table_rows, columns)
    readers: Readers = {".json": from_json, ".jsonl": from_json, ".parquet": _parquet_rows}
    return {**readers, ".csv": from_table, ".tsv": from_table} if columns.required else readers


def read_rows(path: Path, readers: Readers) -> Rows:
    """Yield each row of a file with its place.

    `readers` are by suffix, and raise ValueError on bad content.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.exists():
        raise InputError(f"The data file {path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. List its files, or give it as data.dir.")
    if suffix not in readers:
        raise InputError(f"{path} must end in one of {', '.join(readers)}, with or without .gz.")
    try:
        content = path.read_bytes()
        yield from readers[suffix](gzip.decompress(content) if path.suffix.lower() == ".gz" else content)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def column_name(header: str) -> str:
    """Return a header in the form in which columns are matched: stripped, and in lower case."""
    return header.strip().lower()


def _json_rows(columns: Columns, content: bytes) -> Rows:
    """Yield the rows of one JSON value or many, since a `.json` file often holds JSON Lines."""
    text = content.decode("utf-8-sig")
    # Numbers stay as they are spelt, since `1.50` may be an answer.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    start, end, line = 0, 0, 1
    while found := NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ValueError(f"the JSON that starts on line {line} is malformed ({error})") from error
        except RecursionError as error:
            raise ValueError(f"the JSON that starts on line {line} is nested too deeply") from error
        if isinstance(value, dict) and isinstance(value.get("data"), list) and not _is_record(value, columns):
            value = value["data"]
        if isinstance(value, list):
            yield from ((f"record {number}", row) for number, row in enumerate(value, 1))
        elif not (isinstance(value, dict) and list(value) == ["header"]):
            yield f"line {line}", value


def _is_record(value: dict[str, Any], columns: Columns) -> bool:
    return bool(set(columns.required[:1]) & set(map(column_name, value)))


def _table_rows(columns: Columns, content: bytes) -> Rows:
    # Each of several exports that were joined may bring its own mark.
    lines = [line.lstrip(BYTE_ORDER_MARK) for line in io.StringIO(content.decode(), newline=None)]
    csv.field_size_limit(MOST_CHARACTERS)
    start, delimiter = _find_header(lines, columns)
    tables: list[tuple[list[str], list[tuple[str, list[str]]]]] = []
    for place, cells, own_lines in _split_rows(lines, start, delimiter):
        if is_header := _is_header(names := list(map(column_name, cells)), columns):
            tables.append((names, []))
        if _swallows_rows(own_lines, delimiter, len(tables[-1][0]), len(cells)):
            raise ValueError(
                f"a quote that opens on {place} takes in the rows after it. If it belongs to the text, put "
                "the cell in quotes and double it; if the rows are one, save the file as JSON Lines"
            )
        if any(names) and not is_header:
            tables[-1][1].append((place, cells))
    for header, rows in tables:
        yield from _named_cells(header, rows, delimiter, (*columns.required, *columns.optional))


def _split_rows(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield the place, the cells and the lines of each row from the line with the index `start`."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        first = start + reader.line_num
        place = f"line {first + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise ValueError(f"the row on {place} is {TOO_LONG}; check its quotes") from error
            raise ValueError(f"the row on {place} is malformed ({error}); check its quotes") from error
        if cells is None:
            return
        yield place, cells, lines[first : start + reader.line_num]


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


def _named_cells(
    header: list[str], rows: list[tuple[str, list[str]]], delimiter: str, read: Sequence[str]
) -> Rows:
    if repeated := {name for name in ("id", "kind", *read) if header.count(name) > 1}:
        raise ValueError(f"two columns are named '{repeated.pop()}'")
    # Some programs end every row with a delimiter. In a row alone, an empty cell too many is a shift.
    is_padded = len(rows) > 1 and len({len(cells) for _, cells in rows}) == 1
    for place, cells in rows:
        if (extra := cells[len(header) :]) and (not is_padded or any(map(str.strip, extra))):
            raise ValueError(
                f"{place} has more cells than the header: {len(cells)} under {len(header)} names. "
                f"Quote any text that holds {delimiter!r}"
            )
        if missing := [name for name in header[len(cells) :] if name in read]:
            raise ValueError(
                f"{place} ends before its '{missing[0]}' cell. If that is empty, end the line with "
                f"{delimiter!r}; if it is no record, delete it"
            )
        yield place, dict(zip(header, cells + [""] * len(header), strict=False))


def _is_header(names: list[str], columns: Columns) -> bool:
    return set(columns.required) <= set(names)


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str]:
    """Return the index of the header's first line, and its delimiter."""
    for index in range(MOST_LINES_ABOVE_HEADER):
        near = [line[:LONGEST_HEADER_LINE] for line in lines[index : index + MOST_LINES_ABOVE_HEADER]]
        for delimiter in DELIMITERS:
            reader = csv.reader(near, delimiter=delimiter, skipinitialspace=True)
            if _is_header(list(map(column_name, next(reader, []))), columns):
                return index, delimiter
    wanted = " and ".join(f"a '{name}'" for name in columns.required)
    raise ValueError(f"no header row names {wanted} column")


def _parquet_rows(content: bytes) -> Rows:
    import pyarrow.parquet  # Checking a config imports this module, and should not wait for pyarrow.

    rows = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read().to_pylist()
    for number, row in enumerate(rows, 1):
        # pandas makes floats of a column of whole numbers that has a gap.
        floats = {name: cell for name, cell in row.items() if isinstance(cell, float)}
        whole = {name: int(cell) for name, cell in floats.items() if cell.is_integer()}
        yield f"row {number}", row | whole | {name: None for name, cell in floats.items() if math.isnan(cell)}
