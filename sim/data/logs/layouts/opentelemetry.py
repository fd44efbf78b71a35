"""Spans under OpenTelemetry's conventions for generative AI."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar

from sim.data.logs.columns import USUAL, ColumnMap, cell
from sim.data.logs.envelopes import Response, parsed, response_in
from sim.data.logs.layouts.base import TraceLayout
from sim.data.rows import Record, record_of

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"


class OpenTelemetry(TraceLayout):
    """A span whose attributes are its columns or lie under `attributes`, or OTLP's batch of spans."""

    title = "OpenTelemetry"
    system_prompts = ("gen_ai.system_instructions",)
    fields: ClassVar = {
        "input": (INPUT,),
        "reply": (OUTPUT,),
        "id": ("span_id", "spanid"),
        "time": ("start_time", "starttimeunixnano"),
    }

    def recognises(self, names: Collection[str]) -> bool:
        has_id = "span_id" in names or "spanid" in names or ("context" in names and "parent_id" in names)
        is_span = has_id and "attributes" in names and not any(name in names for name in USUAL["input"][0])
        return is_span or INPUT in names or "resourcespans" in names

    def records(self, row: Record) -> Iterator[Record]:
        for resource in _listed(row, "resourcespans"):
            for scope in _listed(resource, "scopespans"):
                for span in _listed(scope, "spans"):
                    yield from self.records(span)
        if "resourcespans" not in row:
            span = {name: value for name, value in row.items() if name != "attributes"}
            if span_id := cell(row, "context.span_id"):  # As the SDK's console exporter writes it.
                span["span_id"] = span_id
            yield {INPUT: None, OUTPUT: None, **span, **_attributes(parsed(row.get("attributes")))}

    def response(self, record: Record, columns: ColumnMap) -> Response:
        choices = parsed(cell(record, columns.reply))  # Each output message is one of several choices.
        return response_in(choices[:1] if isinstance(choices, list) else choices, columns.reply)


def _listed(holder: Record, key: str) -> list[dict[str, Any]]:
    value = holder.get(key)
    return list(map(record_of, value)) if isinstance(value, list) else []


def _attributes(attributes: Any) -> dict[str, Any]:
    """Return attributes by name. OTLP lists them as pairs of a key and a typed value."""
    if isinstance(attributes, list):
        return record_of(
            {str(pair.get("key")): _value(pair.get("value")) for pair in map(record_of, attributes)}
        )
    return record_of(attributes) if isinstance(attributes, dict) else {}


def _value(typed: Any) -> Any:
    match typed:
        case {"arrayValue": {"values": list(values)}}:
            return list(map(_value, values))
        case {"kvlistValue": {"values": list(pairs)}}:
            return _attributes(pairs)
        case dict() if len(typed) == 1:
            return next(iter(typed.values()))
    return typed
