"""The exchanges in a record: each query that it holds, with the reply to it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sim.data.answers import as_written
from sim.data.logs.cells import thumb_word
from sim.data.logs.chats import Turn
from sim.data.logs.columns import cell
from sim.data.logs.envelopes import CUT_OFF, Request, Response, last_reply
from sim.data.logs.shapes import Shape
from sim.data.rows import Record, record_of

PROTEST = re.compile(
    r"\W*(?:(?:no|nope|sorry|but)\W+)?(?:(?:that|this|it|you)(?:['’]s|['’]re| is| are| was)?\s+)?"
    r"(?:wrong|incorrect|(?:not|isn['’]t) (?:right|correct|true|what i))\b",
    re.IGNORECASE,
)
"""How a user's turn begins if it rejects the reply before it."""


class Exchange(NamedTuple):
    """A query and its reply."""

    request: Request
    reply: Response
    later_turns: tuple[Turn, ...] = ()
    """The turns of its conversation after the reply."""
    number: int | None = None
    """Which of its conversation's replies it is, from 1, unless it is the one that the row is about."""

    @property
    def is_protested(self) -> bool:
        """Whether the user's next words are that the reply is wrong."""
        if not self.later_turns:
            return False
        return self.later_turns[0].role == "user" and bool(PROTEST.match(self.later_turns[0].text))

    @property
    def weight(self) -> float | None:
        """The reply's `weight` in a file for fine-tuning, where 0 means that it is not to be learned."""
        weight = self.reply.notes.get("weight")
        if weight is None:
            return None
        try:
            return float(weight)
        except (TypeError, ValueError) as error:
            raise ValueError(f"a message has the weight {weight!r:.40}, which is no number") from error

    def feedback(self, record: Record, shape: Shape, name: str | None) -> Any:
        """Return the value of a column of feedback. A name such as `messages.rating` is the reply's key."""
        if name and name.startswith(f"{shape.columns.input}."):
            key = name.removeprefix(f"{shape.columns.input}.")
            value = cell(record_of(dict(self.reply.notes)), key)
            if value is not None or (shape.is_chat and not key[:1].isdecimal()):
                return value
        return None if self.number else cell(record, name)


WHOLE_ROW = Exchange(Request(), Response())
"""An exchange whose feedback is the row's own, and never that of one turn."""


def row_exchange(request: Request, reply: Response, record: Record, shape: Shape) -> Exchange:
    """Return the exchange that a row is about. Without a `reply`, that is its conversation's last one."""
    turns = request.turns
    later: tuple[Turn, ...] = ()
    last = len(turns) - 1
    # A column of replies follows the very last turn, and a chat by itself may end in thanks.
    if shape.is_chat and not shape.columns.reply:
        while last >= 0 and turns[last].role != "assistant":
            last -= 1
    if last >= 0 and turns[last].role == "assistant":
        request = request._replace(turns=turns[:last])
        later = tuple(turns[last + 1 :])
        begun = turns[last].text
        if not reply.text:
            reply = last_reply([turns[last]])
        elif not shape.is_chat and not reply.text.startswith(begun.strip()):  # A prefilled reply.
            reply = reply._replace(text=as_written(begun + (reply.unstripped or reply.text)))
    if reply.steps:
        request = request._replace(turns=[*request.conversation, *reply.steps])
    if reply.text and any(_says_cut_off(name, cell(record, name)) for name in shape.stop_reasons):
        reply = reply._replace(is_cut_off=True)
    return Exchange(request, reply, later)


def earlier_exchanges(request: Request) -> Iterator[Exchange]:
    """Yield an exchange for each reply in text that a request's conversation already holds."""
    turns = request.turns
    number = 0
    is_asked = False
    for index, turn in enumerate(turns):
        if turn.role == "user":
            is_asked = bool(turn.text.strip())
        elif is_asked and turn.role == "assistant" and turn.text.strip() and "tool_calls" not in turn.message:
            number += 1
            earlier = request._replace(turns=turns[:index])
            yield Exchange(earlier, last_reply([turn]), tuple(turns[index + 1 : index + 2]), number)


def _says_cut_off(column: str, value: Any) -> bool:
    if "truncated" in column:
        return thumb_word(value) in ("true", "yes", "1")
    return bool(CUT_OFF.search(str(value)))
