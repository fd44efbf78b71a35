"""OpenAI's files for fine-tuning and its stored Responses, with the layouts that are modelled on them."""

from collections.abc import Iterator
from typing import ClassVar

from sim.data.logs.columns import ColumnMap
from sim.data.logs.envelopes import Request, Response, opened, parsed, request_in, response_in
from sim.data.logs.layouts.base import ChatLayout
from sim.data.rows import Record


class OpenAIChat(ChatLayout):
    """A list of `messages`, of which those of the assistant may each have a `weight`."""

    title = "OpenAI chat"
    marks = inputs = ("messages",)
    precedence = 3
    trains_on_history = True

    def records(self, row: Record) -> Iterator[Record]:
        (column,) = self.marks
        yield {**row, column: parsed(row[column])}

    def is_example(self, columns: ColumnMap) -> bool:
        return columns.reply in (None, "completion")

    def request(self, record: Record, columns: ColumnMap) -> Request:
        if isinstance(value := record.get(columns.input or ""), str) and value.strip():
            raise ValueError(f"'{columns.input}' is not a list of objects with a `role` and a `content`")
        return super().request(record, columns)


class ShareGPT(OpenAIChat):
    """A list of `conversations`, whose turns have `from` and `value`."""

    title = "ShareGPT"
    marks = ("conversations",)
    fields: ClassVar = {"input": marks}
    precedence = 4


class OpenAIPreference(ChatLayout):
    """An `input` with a preferred output and a rejected one."""

    title = "OpenAI preference"
    marks = ("preferred_output",)
    precedence = 2


class OpenAIResponses(ChatLayout):
    """A response of the Responses API, with the `input` that it answers."""

    title = "OpenAI Responses"
    marks = ("object", "input", "output")
    inputs = ("input",)
    precedence = 1
    other_columns = ("tools", "object", "status", "error", "text", "reasoning", "incomplete_details")

    def records(self, row: Record) -> Iterator[Record]:
        yield {name: value for name, value in row.items() if name not in ("text", "prompt")}  # Its settings.

    def request(self, record: Record, columns: ColumnMap) -> Request:
        if columns.input != "input":
            return super().request(record, columns)
        request = {name: opened(record.get(name)) for name in ("input", "previous_response_id")}
        return request_in(request, columns.input)

    def response(self, record: Record, columns: ColumnMap) -> Response:
        if columns.reply != "output":
            return super().response(record, columns)
        response = {"output": parsed(record["output"]), "status": record.get("status")}
        return response_in(response, columns.reply)


class RequestAndResponse(ChatLayout):
    """The two bodies of a call to OpenAI's, Anthropic's or a similar API."""

    title = "request and response"
    marks = inputs = ("request",)
    precedence = 5
