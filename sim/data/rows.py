"""Rows as any file format yields them, and the one loop that turns them into samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from pydantic import ValidationError

from sim.core.errors import InputError

T = TypeVar("T")
Record = Mapping[str, Any]
"""A row, by the lower-case names of its columns."""
Rows = Iterator[tuple[str, Any]]
"""Rows, each after the place where a user would look for it."""
Skip = Callable[[str, str], None]
"""A function that is told the place of what is left out, and the reason."""
MOST_CHARACTERS = 10_000_000
"""The most characters in a record."""
TOO_LONG = f"longer than the limit of {MOST_CHARACTERS:,} characters"
MOST_NAMED = 8
"""The most columns that an error offers. The usual names come first, and those of tools after them."""
BYTE_ORDER_MARK = "\ufeff"
UNLABELLED = "<unlabelled>"
"""What stands for a `ClassLabel` of −1, by which a dataset says that a row's label is withheld."""


class UnusableRowError(ValueError):
    """A well-formed row that is no query in text. A log leaves it out, and says so."""


@dataclass(frozen=True)
class Columns:
    """The columns that are read from a table."""

    required: Sequence[str] = ()
    """The columns that every table has. The row that names them all is the header."""
    optional: Sequence[str] = ()
    """The columns that no row may end before."""
    one_of: Sequence[str] = ()
    """Where none is required, the names of which a header has at least one."""
    others: Sequence[str] = ()
    """Further names by which a header is told from a row."""
    remedy: str = ""
    """What to do about a table without such a header."""

    def find_header(self, rows: Iterable[tuple[T, Sequence[str]]]) -> T | None:
        """Return the place of the first row that is surely a header, or else of the first that may be."""
        possible = []
        for place, cells in rows:
            names = list(map(column_name, cells))
            if self.is_header(names):
                return place
            if self.is_header(names, loosely=True):
                possible.append(place)
        return possible[0] if possible else None

    def is_header(self, names: Sequence[str], loosely: bool = False) -> bool:
        """Tell whether a row's cells are a header. One known name may be chance, and counts `loosely`."""
        if self.required:
            return all(name in names for name in self.required)
        if self._inputs.isdisjoint(names):
            return False
        return loosely or len(set(names) & {*self.one_of, *self.optional, *self.others}) > 1

    def follows(self, header: Sequence[str], names: Sequence[str]) -> bool:
        """Tell whether a row under `header` is the header of a further export, and no record."""
        if names == header or not self.is_header(names):
            return names == header
        known = {"", *self.one_of, *self.optional, *self.others}
        return (
            bool(self.required)
            or known >= set(names)
            or 2 * len(set(names) & set(header) - {""}) > len(header)
        )

    def missing_header(self, lines: Iterable[str]) -> ValueError:
        """Return the error for a table in which no row is a header. It quotes the first of its `lines`."""
        wanted = " and ".join(f"a '{name}'" for name in self.required)
        wanted = wanted or "a " + " or ".join(f"'{name}'" for name in self.one_of[:MOST_NAMED])
        first = next(filter(None, map(str.strip, lines)), "")
        beginning = f"It begins {first!r:.300}" if first else ""
        sentences = (f"no header row names {wanted} column", beginning, self.remedy)
        return ValueError(". ".join(filter(None, sentences)))

    @cached_property
    def _inputs(self) -> frozenset[str]:
        return frozenset(self.one_of)  # Every row of a table is checked against them.


def parse_records(
    rows: Iterable[tuple[str, Any]], origin: str, parse: Callable[[str, Record], Iterable[T]]
) -> list[T]:
    """Return what `parse` makes of each row that is not blank, or raise an `InputError` at the first bad one.

    Args:
        rows: Each row, after its place in the source.
        origin: The source, as messages name it.
        parse: Takes a row's place and its record. It raises a `ValueError` that says what is wrong.

    Example:
        >>> parse_records([("line 2", {"Word": "tea"})], "a.csv", lambda place, record: [record["word"]])
        ['tea']
    """
    parsed: list[T] = []
    for line, row in rows:
        place = f"{origin}, {line}"
        try:
            if record := record_of(row):
                parsed += parse(place, record)
        except (ValueError, RecursionError) as error:
            raise row_error(place, row, error) from error
    if not parsed:
        raise InputError(f"{origin} holds no records.")
    return parsed


def row_error(place: str, row: Any, cause: ValueError | RecursionError) -> InputError:
    """Return the error for a bad row, with its place, its id and the cause."""
    if isinstance(cause, InputError):  # It is about another row, which was met on a look ahead.
        raise cause
    identifier = row.get("id") if isinstance(row, dict) else None
    if identifier:
        place += f" (id {identifier!s:.40})"
    return InputError(f"{place}: {explained(cause)}.")


def explained(error: ValueError | RecursionError) -> str:
    """Return what is wrong with a row, as a clause."""
    if isinstance(error, RecursionError):
        return "a cell is nested too deeply"
    if not isinstance(error, ValidationError):
        return str(error).rstrip(".")
    problem = error.errors()[0]
    column = ".".join(map(str, problem["loc"]))
    cause = problem["msg"].removeprefix("Value error, ")
    if not column:
        return cause
    if problem["type"] == "missing":
        return f"'{column}' is missing"
    if problem["type"] == "string_pattern_mismatch" or problem["input"] is None:
        return f"'{column}' is empty"
    return f"'{column}' cannot be used: {cause.replace('Input', 'it', 1)}"


def column_name(header: str) -> str:
    """Return a header in the form in which columns are matched: stripped, and in lower case."""
    return header.strip().lower()


def record_of(row: Any) -> dict[str, Any]:
    """Return a row's cells by the names of their columns. A blank row has none."""
    if not isinstance(row, dict):
        raise ValueError("it is not an object with columns")
    for value in row.values():
        if value is not None and value != "":
            headers = tuple(row)
            names = _column_names(headers)
            return dict(row) if names == headers else dict(zip(names, row.values(), strict=True))
    return {}


@lru_cache(1024)
def _column_names(headers: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(column_name(str(header)) for header in headers)


def with_label_names(row: Mapping[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row of the `datasets` library with each `ClassLabel` by name."""
    return dict(row) | {
        column: feature.names[row[column]] if 0 <= row[column] < len(feature.names) else UNLABELLED
        for column, feature in features.items()
        if hasattr(feature, "names") and isinstance(row.get(column), int)
    }


def check_texts(*texts: str) -> None:
    """Raise a `ValueError` if no tokenizer should be given a record's texts."""
    if sum(map(len, texts)) > MOST_CHARACTERS:
        raise ValueError(f"the record is {TOO_LONG}")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        raise ValueError("the text holds half of a character, such as a cut emoji") from error
