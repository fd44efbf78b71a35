"""LiteLLM's standard logging payload, and the spend logs of its proxy."""

from typing import ClassVar

from sim.data.logs.columns import ColumnMap, cell
from sim.data.logs.envelopes import Request, parsed, request_in
from sim.data.logs.layouts.base import TraceLayout
from sim.data.rows import Record


class LiteLLM(TraceLayout):
    """A call's `messages` and `response`, from its `startTime`."""

    title = "LiteLLM"
    marks = ("call_type", "starttime", "messages")
    other_columns = ("model_parameters", "model_map_information", "hidden_params", "proxy_server_request")
    fields: ClassVar = {"input": ("messages",), "reply": ("response",), "time": ("starttime",)}

    def request(self, record: Record, columns: ColumnMap) -> Request:
        if not parsed(record["messages"]):  # The proxy's spend logs have them in the request alone.
            return request_in(parsed(record.get("proxy_server_request")), "proxy_server_request")
        request = super().request(record, columns)
        for name in self.system_prompts:
            request = request.with_system(cell(record, f"model_parameters.{name}"))
        return request._replace(tools=cell(record, "model_parameters.tools"))
