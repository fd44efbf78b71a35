"""Rows of a data file, read as they are needed."""

import gzip
import math
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TextIO

from sim.core.errors import InputError
from sim.data.json_rows import json_rows
from sim.data.rows import Columns, Rows, Skip, with_label_names
from sim.data.tables import table_rows, workbook_rows

Readers = Mapping[str, Callable[[TextIO], Rows]]
"""Readers by suffix. Each raises a `ValueError` on bad content. A binary format's reads `file.buffer`."""
PARQUET_BATCH = 4096


def readers_for(columns: Columns, skip: Skip = lambda place, reason: None) -> Readers:
    """Return a reader for each suffix. Tables can be read only if `columns` can tell a header."""
    readers: Readers = dict.fromkeys((".json", ".jsonl", ".ndjson"), partial(json_rows, columns))
    tables: Readers = {
        **dict.fromkeys((".csv", ".tsv"), partial(table_rows, columns, skip)),
        ".xlsx": partial(workbook_rows, columns, skip),
    }
    return {**readers, ".parquet": _parquet_rows, **(tables if columns.required or columns.one_of else {})}


def suffix_of(path: Path) -> str:
    """Return the suffix that says a file's format, whether or not it is gzipped."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: Path, readers: Readers, encoding: str | None = None) -> Rows:
    """Yield each row of a file with its place. A text file has this `encoding`, or else UTF-8."""
    if not path.exists():
        raise InputError(f"The data file {path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. List its files, or give it as data.dir.")
    if suffix_of(path) not in readers:
        raise InputError(f"{path} must end in one of {', '.join(readers)}, with or without .gz.")
    try:
        with _opened(path, encoding) as file:
            yield from readers[suffix_of(path)](file)
    except UnicodeDecodeError as error:
        with _opened(path, encoding, errors="replace") as file:  # The error's position is within one block.
            line = next(number for number, text in enumerate(file, 1) if "\ufffd" in text)
        raise InputError(
            f"{path}, line {line}: the text is not {encoding or 'UTF-8'}. Name its encoding, as in "
            f"data.encoding={'utf-8' if encoding else 'cp1252'}, or save the file as UTF-8."
        ) from error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def _opened(path: Path, encoding: str | None, errors: str = "strict") -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding or "utf-8-sig", errors=errors)
    return path.open(encoding=encoding or "utf-8-sig", errors=errors)


def _parquet_rows(file: TextIO) -> Rows:
    import pyarrow.parquet  # Checking a config imports this module, and should not wait for pyarrow.

    table, features = pyarrow.parquet.ParquetFile(file.buffer, pre_buffer=False, buffer_size=2**20), {}
    if b"ClassLabel" in (table.schema_arrow.metadata or {}).get(b"huggingface", b""):
        import datasets

        features = datasets.Features.from_arrow_schema(table.schema_arrow)
    rows = (row for batch in table.iter_batches(PARQUET_BATCH) for row in batch.to_pylist())
    for number, row in enumerate((with_label_names(row, features) for row in rows) if features else rows, 1):
        # pandas makes floats of a column of whole numbers that has a gap.
        floats = {name: cell for name, cell in row.items() if isinstance(cell, float)}
        whole = {name: int(cell) for name, cell in floats.items() if cell.is_integer()}
        yield f"row {number}", row | whole | {name: None for name, cell in floats.items() if math.isnan(cell)}
