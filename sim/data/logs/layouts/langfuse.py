"""Langfuse's exports of traces, observations and scores."""

import json
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

from sim.data.json_rows import with_numbers
from sim.data.logs.cells import is_empty
from sim.data.logs.columns import ColumnMap, cell
from sim.data.logs.envelopes import REPLY_KEYS, Response, is_envelope, parsed
from sim.data.logs.layouts.base import TraceLayout
from sim.data.logs.names import squashed
from sim.data.rows import Record, UnusableRowError, column_name


class Langfuse(TraceLayout):
    """A trace or an observation, with a column for each score, or with the API's list of `scores`."""

    title = "Langfuse"
    other_columns = ("scores", "scoresavg", "traceid")
    fields: ClassVar = {"input": ("input",), "reply": ("output",), "time": ("timestamp", "starttime")}

    def recognises(self, names: Collection[str]) -> bool:
        found = set(map(squashed, names))
        is_call = found >= {"sessionid", "tags", "timestamp"} or found >= {"traceid", "starttime"}
        return is_call and "input" in names and "output" in names

    def records(self, row: Record) -> Iterator[Record]:
        if str(row.get("type") or "GENERATION").upper() != "GENERATION":
            raise UnusableRowError("it is a step of a trace, and no call of a model")
        columns: dict[str, Any] = {"traceid": row.get("id")}
        listed = parsed(row.get("scores"))
        for score in listed if isinstance(listed, list) else ():
            if isinstance(score, dict):
                score = _squashed(score)
                name, value = _named_value(score)
                columns[name] = value if name == "correction" else [*columns.get(name, ()), value]
                columns["comment"] = score.get("comment") or columns.get("comment")
        yield {**columns, **row}

    def response(self, record: Record, columns: ColumnMap) -> Response:
        output = parsed(cell(record, columns.reply))
        request = parsed(cell(record, columns.input))
        is_structured = (
            isinstance(output, dict) and output and output.keys().isdisjoint((*REPLY_KEYS, "error"))
        )
        if is_structured and is_envelope(request) and not is_envelope(output):  # The model wrote this JSON.
            return Response(json.dumps(with_numbers(output), ensure_ascii=False))
        return super().response(record, columns)

    def later_feedback(self, row: Record) -> Record | None:
        score = _squashed(row)
        if not score.keys() >= {"traceid", "name", "value"}:
            return None
        name, value = _named_value(score)
        return {
            "comment": score.get("comment"),
            name: value if name == "correction" else self.rating(value),
            "id": score["traceid"] if is_empty(score.get("observationid")) else score["observationid"],
            "traceid": score["traceid"],
            "time": score.get("timestamp"),
        }


def _squashed(row: Record) -> Record:
    """Return a score under the same names, whether it has `traceId` or `trace_id`."""
    return {squashed(name): value for name, value in row.items()}


def _named_value(score: Record) -> tuple[str, Any]:
    """Return a score's name and its value. That of a category is its text, and not its number."""
    name = "correction" if score.get("datatype") == "CORRECTION" else column_name(str(score.get("name")))
    return name, score.get("stringvalue") or score.get("value")
