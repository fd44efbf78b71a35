"""TRL's layouts."""

from collections.abc import Collection

from sim.data.logs.columns import ColumnMap, cell
from sim.data.logs.envelopes import Request, opened, request_in
from sim.data.logs.layouts.base import ChatLayout
from sim.data.rows import Record


class TRL(ChatLayout):
    """A prompt with a `completion`, perhaps with a boolean `label`, or with `chosen` and `rejected`."""

    title = "TRL"
    precedence = 7

    def recognises(self, names: Collection[str]) -> bool:
        return "completion" in names or "chosen" in names

    def is_example(self, columns: ColumnMap) -> bool:
        return columns.reply in (None, "completion")

    def request(self, record: Record, columns: ColumnMap) -> Request:
        """A prompt in JSON is a text, unless it holds messages."""
        return request_in(opened(cell(record, columns.input)), columns.input)
