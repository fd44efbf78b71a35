"""Rows of a JSON file. It may hold one value or many, since a `.json` file often holds JSON Lines."""

import json
import re
from itertools import count
from typing import Any, TextIO

from sim.data.rows import BYTE_ORDER_MARK, Columns, Rows, column_name

BLOCK = 2**18
NOT_SPACE = re.compile(rf"[^\s{BYTE_ORDER_MARK}]")


class Number(str):
    """A number as JSON spelt it, since `1.50` may be an answer."""

    __slots__ = ()


DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)


def json_rows(columns: Columns, file: TextIO) -> Rows:
    """Yield each value of a file, or each element of one that is a list or has a list of `data`."""
    scanner = _Scanner(file)
    while mark := scanner.peek():
        if mark == "[":
            yield from _elements(scanner)
            continue
        line, value = scanner.line, scanner.value()
        if isinstance(value, dict) and isinstance(value.get("data"), list) and not _is_record(value, columns):
            yield from ((f"record {number}", row) for number, row in enumerate(value["data"], 1))
        elif not (isinstance(value, dict) and len(value) == 1 and "header" in value):
            yield f"line {line}", value


def with_numbers(value: Any) -> Any:
    """Return a value of a row with each `Number` in it as a number again."""
    if isinstance(value, dict):
        return {key: with_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return json.loads(value) if isinstance(value, Number) else value


def _elements(scanner: "_Scanner") -> Rows:
    first = scanner.line
    scanner.take()
    if scanner.peek() != "]":
        for number in count(1):
            yield f"record {number}", scanner.value()
            if scanner.peek() != ",":
                break
            scanner.take()
    if scanner.take() != "]":
        raise ValueError(f"the JSON that starts on line {first} is malformed on line {scanner.line}")


def _is_record(value: dict[str, Any], columns: Columns) -> bool:
    return not {*columns.required[:1], *columns.one_of}.isdisjoint(map(column_name, value))


class _Scanner:
    """A position in a text, of which it holds little more than the value that it is reading."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self._start = 0
        self.line = 1

    def peek(self) -> str:
        """Go to the next character that is no space and return it, or "" at the end."""
        while not (found := NOT_SPACE.search(self._text, self._start)):
            if not self._read_on():
                return ""
        self._go_to(found.start())
        return found[0]

    def take(self) -> str:
        """Return the next character that is no space, and go past it."""
        mark = self.peek()
        self._start += len(mark)
        return mark

    def value(self) -> Any:
        """Return the next value, and go past it."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._start)
            except json.JSONDecodeError as error:
                # No token spans lines, so a fault with a line break after it is not just the block's end.
                if self._text.find("\n", error.pos) < 0 and self._read_on():
                    continue
                line = self.line + error.doc.count("\n", self._start, error.pos)
                raise ValueError(
                    f"the JSON that starts on line {self.line} is malformed "
                    f"({error.msg.removesuffix(' at')} on line {line})"
                ) from error
            except RecursionError as error:
                raise ValueError(f"the JSON that starts on line {self.line} is nested too deeply") from error
            self._go_to(end)
            return value

    def _go_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._start, position)
        self._start = position

    def _read_on(self) -> bool:
        """Double what is left to read, if the file has more."""
        if more := self._file.read(max(BLOCK, len(self._text) - self._start)):
            self._text, self._start = self._text[self._start :] + more, 0
        return bool(more)
