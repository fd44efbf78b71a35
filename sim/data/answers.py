"""Right answers as files hold them: one text, a list, or a list that was printed into a cell."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from sim.core.indentation import opens_indented, trimmed
from sim.data.rows import UNLABELLED

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
PRINTED_LIST = re.compile(r"""\[\s*\]|(?:\[\s*(?:np\.str_\()?|\(|\{['"]text['"]: )['"[].*[])}]""", re.DOTALL)
PRINTED_NUMBERS = re.compile(r"\[[-\d\s.,]*\d[\s.]*\]")
PLACEHOLDER = re.compile(
    rf"n/a|n\.a\.|[-–—]+|<na>|<null>|\((?:null|blank|empty|none)\)|{UNLABELLED}|#n/a n/a|"
    r"#(?:ref|value|div/0|num|null|spill|calc|error)!|#name\?|err:5\d\d",
    re.IGNORECASE,
)
"""What people type, and spreadsheets show, where there is no answer. `NA` and `0` are answers."""


def is_placeholder(text: str, context: str = "") -> bool:
    """Tell whether a text stands where an answer is missing, and is no quote from the `context`."""
    return bool(PLACEHOLDER.fullmatch(text)) and not is_quoted(text, context)


def is_quoted(text: str, context: str) -> bool:
    """Tell whether a text stands in the `context` as a word of its own."""
    return bool(context and re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context))


def as_written(answer: str) -> str:
    """Return an answer without outer spaces. One of several lines keeps the indentation of its first."""
    return trimmed(answer) if "\n" in answer and opens_indented(answer) else answer.strip()


def as_rows(value: Any) -> Any:
    """Turn an object of lists, which is how the hub stores a list of objects, back into that list."""
    if isinstance(value, dict) and all(isinstance(column, list) for column in value.values()):
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value


def list_in_cell(cell: str) -> Any:
    """Parse a list as JSON, pandas or NumPy writes it into a cell. Other text is one answer."""
    cell = cell.strip()
    if cell.startswith("(") and PRINTED_LIST.fullmatch(cell):
        cell = f"[{cell[1:-1]}]"
    if not cell.startswith(("[", "{")):
        return [cell]
    with suppress(ValueError):
        return json.loads(cell, parse_int=str, parse_float=str)
    if re.fullmatch(r"\[(?:[\s,]|np\.str_\(\))*\]", QUOTED.sub("", cell)):
        with suppress(SyntaxError):
            return [ast.literal_eval(quoted) for quoted in QUOTED.findall(cell)]
    raise ValueError(
        'it is not a list such as ["one", "two"]; one answer that looks like a list goes inside another'
    )


def is_printed_list(cell: Any, context: Any) -> bool:
    """Tell whether a cell under `answer` is a list, and not a quote from the context."""
    if not isinstance(cell, str) or cell.strip() in str(context):
        return False
    cell = cell.strip()
    if PRINTED_NUMBERS.fullmatch(cell):
        raise ValueError(
            f"the answer {cell:.40} could be one answer or several. Put it in an `answers` column, "
            'as ["[1, 2]"] for one or [1, 2] for several'
        )
    return bool(PRINTED_LIST.fullmatch(cell)) and not cell.startswith("[[")
