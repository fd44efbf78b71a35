"""The interface of a layout: how one tool's export holds its queries and their feedback."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, ClassVar

from sim.data.logs.columns import USUAL, Candidates, ColumnMap, cell
from sim.data.logs.envelopes import (
    Request,
    Response,
    is_model_call,
    opened,
    opened_request,
    parsed,
    request_in,
    response_in,
)
from sim.data.logs.names import (
    CORRECTION,
    MORE_TIMES,
    PREDICTION,
    REVIEWER_RATING,
    USER_RATING,
    matching,
    squashed,
)
from sim.data.rows import Record
from strategies.plugin import Plugin


class Layout(Plugin):
    """How one tool's export holds its queries and their feedback. By itself, it reads plain columns.

    A subclass sets `title`, `marks` and `fields`, and overrides the methods for what else differs. It is used
    if its file is in this folder, or if `data.layout` names it. All names of columns are in lower case.

    Example:
        >>> class Helpdesk(Layout):
        ...     title = "Helpdesk"
        ...     marks = ("ticket", "bot_said")
        ...     fields = {"id": ["ticket"], "input": ["body"], "reply": ["bot_said"], "rating": ["mood"]}
        ...
        ...     def rating(self, value):
        ...         return {"angry": "down", "happy": "up"}.get(value)
        >>> Helpdesk().recognises(["ticket", "body", "bot_said"])
        True
    """

    title: ClassVar[str] = "columns"
    """The name by which users know it."""
    marks: ClassVar[Collection[str]] = ()
    """The columns that together tell its rows from others."""
    fields: ClassVar[Mapping[str, Sequence[str]]] = {}
    """The tool's columns for each field of `data.columns`, the likeliest first. They win over usual names."""
    precedence: ClassVar[int] = 0
    """A row has the lowest layout that recognises it. Formats that many tools write have more than 0."""
    inputs: ClassVar[Sequence[str]] = ()
    """The columns that may hold its queries, by default as in `fields`. Naming another rules it out."""
    chats: ClassVar[Sequence[str]] = ("messages", "conversations")
    """The columns that hold a whole conversation, each of whose messages may have feedback of its own."""
    system_prompts: ClassVar[Sequence[str]] = ("system", "instructions")
    """The columns that hold a system prompt beside a chat or a reply, as `system_prompt` does anywhere."""
    other_columns: ClassVar[Collection[str]] = ()
    """The columns that it reads or knows besides, and that are therefore no unread feedback."""
    trains_on_history: ClassVar[bool] = False
    """Whether every turn of the assistant in an example is a target, and not only the last."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if unknown := cls.fields.keys() - USUAL.keys():
            raise ValueError(f"'{unknown.pop()}' is no field. The fields are {', '.join(USUAL)}")
        if any(isinstance(names, str) for names in (cls.marks, *cls.fields.values())):
            raise ValueError("`marks` and each entry of `fields` must be a list of columns")
        if capitalised := [name for name in chain(cls.marks, *cls.fields.values()) if name != name.lower()]:
            raise ValueError(f"columns are matched in lower case, so write '{capitalised[0].lower()}'")
        if "fields" in vars(cls) and "inputs" not in vars(cls):
            cls.inputs = cls.fields.get("input", cls.inputs)

    def recognises(self, names: Collection[str]) -> bool:
        """Tell whether a row with these columns has this layout.

        Args:
            names: The row's columns.
        """
        return all(mark in names for mark in self.marks)

    def records(self, row: Record) -> Iterator[Record]:
        """Yield a record for each query in a row, or raise a `ValueError` that says what is wrong with it.

        Args:
            row: The row's cells by column. A table's are all text, and so is a number in JSON.
        """
        yield row

    def candidates(self, names: Collection[str], has_reply: bool) -> Candidates:
        """Return the names under which to look for each field that is not found under those in `fields`.

        Args:
            names: The columns of a record that the user has not named.
            has_reply: Whether it has a column of replies.
        """
        answers, labels, intents = USUAL["answer"]
        predictions = matching(PREDICTION, names)
        corrections = matching(CORRECTION, names)
        times = [[name] for time in MORE_TIMES for name in names if squashed(name) == time]
        candidates = USUAL | {"time": [*USUAL["time"], *times], "reply": [*USUAL["reply"], predictions]}
        if "question" in names and "context" in names:  # There, a `category` is a topic.
            candidates |= {"input": [["question"]], "answer": [answers, corrections]}
        elif has_reply:  # Beside a reply, an `intent` is the topic, and not the label.
            candidates["answer"] = [answers, labels, corrections]
        else:
            candidates["answer"] = [answers, labels, intents, corrections]
        if not (has_reply or predictions):
            candidates |= {"rating": USUAL["rating"][:1], "comment": []}
        return candidates

    def is_example(self, columns: ColumnMap) -> bool:
        """Tell whether a record's reply is meant to be learned, unless there is feedback on it.

        Args:
            columns: The column that was found for each field.
        """
        return columns.reply is None

    def request(self, record: Record, columns: ColumnMap) -> Request:
        """Return what the model was asked.

        Args:
            record: One of those that `records` yielded.
            columns: The column that was found for each field.
        """
        return request_in(opened_request(cell(record, columns.input)), columns.input)

    def response(self, record: Record, columns: ColumnMap) -> Response:
        """Return the reply in the column of replies, which is not empty.

        Args:
            record: One of those that `records` yielded.
            columns: The column that was found for each field.
        """
        reply = cell(record, columns.reply)
        if isinstance(value := parsed(reply), dict) and not self.is_example(columns):
            request = opened_request(cell(record, columns.input))
            has_failed = isinstance(request, dict) and value.keys() <= {"error", "type", "request_id"}
            if has_failed or not is_model_call(request):
                return response_in(value, columns.reply)
        return response_in(opened(reply), columns.reply)

    def rating(self, value: Any) -> Any:
        """Return the cell of a rating as a number, or as a thumb such as `up`, or None for no rating.

        Args:
            value: The cell, which may be empty.
        """
        return value

    def later_feedback(self, row: Record) -> Record | None:
        """Return a row of the tool's own export of feedback under the usual names, or None if it is none.

        The result has the `id` of its query, and perhaps a `time`, a `correction` and a `comment`.
        Any other key is the name of a score.

        Args:
            row: A row of `stream.feedback`.
        """
        return None


class ChatLayout(Layout):
    """The base of the layouts whose rows hold a conversation."""

    other_columns: ClassVar[Collection[str]] = ("tools", "tool_choice", "parallel_tool_calls", "functions")

    def candidates(self, names: Collection[str], has_reply: bool) -> Candidates:
        """A `label` is a thumb here, as TRL has it, and a `category` is a topic."""
        candidates = super().candidates(names, has_reply=True)
        ratings, more_ratings = USUAL["rating"]
        return candidates | {
            "answer": [USUAL["answer"][0], candidates["answer"][-1]],
            "rating": [(*ratings, "label", "kto_tag"), more_ratings],
        }


class TraceLayout(ChatLayout):
    """The base of the layouts that record calls, each with its scores as columns."""

    def candidates(self, names: Collection[str], has_reply: bool) -> Candidates:
        candidates = super().candidates(names, has_reply)
        answers, corrections = candidates["answer"]
        return candidates | {
            "answer": [answers, ["label"], corrections],
            "rating": [USUAL["rating"][0], matching(USER_RATING, names), matching(REVIEWER_RATING, names)],
            "kind": [],
            "context": [],
        }

    def is_example(self, columns: ColumnMap) -> bool:
        return False

    def request(self, record: Record, columns: ColumnMap) -> Request:
        return request_in(_decoded(cell(record, columns.input)), columns.input)

    def response(self, record: Record, columns: ColumnMap) -> Response:
        return response_in(_decoded(cell(record, columns.reply)), columns.reply)

    def rating(self, value: Any) -> Any:
        """A score is a list or a mean of votes, which are no rating where they disagree."""
        votes = parsed(value)
        if isinstance(votes, list):
            value = votes[0] if len(set(map(str, votes))) == 1 else None
        with suppress(TypeError, ValueError):
            if 0 < abs(float(value)) < 1:
                return None
        return value


def _decoded(value: Any) -> Any:
    """Return a value that the tool has written as JSON, even if it is only a text."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            value = json.loads(value)
    return parsed(value)
