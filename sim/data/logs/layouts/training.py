"""The layouts of training sets: Alpaca's and TRL's."""

from collections.abc import Collection
from typing import ClassVar

from sim.data.logs.cells import is_empty
from sim.data.logs.chats import turn_of
from sim.data.logs.columns import Candidates, ColumnMap, cell
from sim.data.logs.envelopes import Request, opened, parsed, request_in
from sim.data.logs.layouts.base import ChatLayout, Layout
from sim.data.rows import Record


class Alpaca(ChatLayout):
    """An `instruction` and an `input`, which together are the prompt, with an `output` to learn."""

    title = "Alpaca"
    fields: ClassVar = {"input": ("instruction", "input")}
    precedence = 6
    other_columns = ("instruction", "input", "history", "text")  # `text` repeats the others in a template.
    trains_on_history = True

    def recognises(self, names: Collection[str]) -> bool:
        return "instruction" in names and ("input" in names or "output" in names)

    def candidates(self, names: Collection[str], has_reply: bool) -> Candidates:
        # Without a reply, a `label` is the right answer, as in plain columns.
        return super().candidates(names, has_reply) if has_reply else Layout().candidates(names, has_reply)

    def is_example(self, columns: ColumnMap) -> bool:
        return columns.reply in ("output", "completion")

    def request(self, record: Record, columns: ColumnMap) -> Request:
        taken = {name for field, name in columns.columns.items() if field != "input"}
        parts = (record.get(name) for name in self.inputs if name not in taken)
        request = Request("\n\n".join(str(part).strip() for part in parts if not is_empty(part)))
        history = [] if is_empty(record.get("history")) else parsed(record["history"])
        if not (isinstance(history, list) and all(_is_pair(pair) for pair in history)):
            raise ValueError("its 'history' is not a list of pairs of a prompt and a reply")
        roles = ("user", "assistant")
        return request.after([turn_of(*turn) for pair in history for turn in zip(roles, pair, strict=True)])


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


def _is_pair(value: object) -> bool:
    return (
        isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(text, str) for text in value)
    )
