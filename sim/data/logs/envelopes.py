"""The requests and responses in which APIs and frameworks wrap a query and its reply."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from sim.data.answers import as_written
from sim.data.logs.chats import Turn, is_item, is_part, is_turn, text_in, turn_of, turns_in
from sim.data.logs.names import NO_FEEDBACK
from sim.data.rows import UnusableRowError

INPUT_KEYS = (
    *("messages", "contents", "input", "inputs", "prompt", "prompts", "question", "query"),
    *("user_input", "user_message", "message", "text", "body"),
)
"""Where a request keeps its query. The first that is not empty counts."""
SYSTEM_KEYS = (
    *("system", "system_prompt", "systemPrompt", "system_message", "instructions"),
    *("system_instruction", "systemInstruction"),
)
HISTORY_KEYS = ("chat_history", "history")
REQUEST_KEYS = frozenset((*INPUT_KEYS, *SYSTEM_KEYS, *HISTORY_KEYS, "context", "tools"))
ALTERNATIVES = ("choices", "generations", "candidates")
"""Where a response keeps several replies, of which the first is the one that was shown."""
REPLY_KEYS = (
    *(*ALTERNATIVES, "messages", "message", "output", "outputs", "output_text", "answer", "response"),
    *("reply", "result", "completion", "generated_text", "content", "text", "body"),
)
STOP_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
CUT_OFF = re.compile(
    r"\b(?:length|max_(?:output_)?tokens|model_context_window_exceeded|pause_turn|content_filter|safety|"
    r"error|incomplete)\b",
    re.IGNORECASE,
)
"""The reasons to stop, and the statuses, that leave a reply unfinished."""
UNFINISHED = ("in_progress", "cancelled", "failed")
"""Further statuses of a response. In a row, they may be those of a ticket."""


class Request(NamedTuple):
    """What a model was asked: a bare `text`, or else the `turns` of a conversation."""

    text: str = ""
    turns: Sequence[Turn] = ()
    context: Any = None
    tools: Any = None
    notes: Mapping[str, Any] = {}
    """The other keys of its envelope."""

    @property
    def conversation(self) -> list[Turn]:
        """Its turns, where a bare text is the user's."""
        return list(self.turns) or [turn_of("user", self.text)]

    def after(self, earlier: Sequence[Turn]) -> "Request":
        """Return it with these turns at its start."""
        return self._replace(text="", turns=[*earlier, *self.conversation]) if earlier else self

    def with_system(self, prompt: Any) -> "Request":
        """Return it with a system prompt that stood beside its messages, unless they hold that too."""
        text = text_in(opened(prompt))
        if not text.strip() or any(turn.role == "system" and turn.text == text for turn in self.turns):
            return self
        return self.after([turn_of("system", text)])


class Response(NamedTuple):
    """What a model replied. Its `text` is empty if the request failed."""

    text: str = ""
    is_cut_off: bool = False
    steps: Sequence[Turn] = ()
    """The tool calls and their results that led up to it."""
    created: Any = None
    """The time that its envelope states."""
    notes: Mapping[str, Any] = {}
    """The other keys of its message, and of its envelope."""
    unstripped: str = ""
    """Its text with the spaces around it, which count if it continues a turn that the request began."""


def parsed(cell: Any) -> Any:
    """Return the list or the object that a table's cell has as text, or else the cell itself."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("[", "{"):
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's notation.
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(cell.strip())
        if "}\n {" in cell:  # NumPy leaves out the commas.
            value = parsed(cell.replace("}\n {", "}, {"))
            return value if isinstance(value, list) else cell
    return cell


def opened(cell: Any) -> Any:
    """Return a cell as `parsed` does if it holds messages or a response. Other JSON is a text."""
    value = parsed(cell)
    return value if value is cell or is_envelope(value) else cell


def opened_request(cell: Any) -> Any:
    """Return a cell as `opened` does, or as `parsed` does if it holds any other request."""
    value = parsed(cell)
    if value is cell:
        return cell
    if isinstance(value, dict) and not value.keys().isdisjoint((*INPUT_KEYS, "args")):
        others = value.keys() - REQUEST_KEYS - {"args", "kwargs"}
        if "model" in value or all(NO_FEEDBACK.fullmatch(str(key).lower()) for key in others):
            return value
    return value if is_envelope(value) else cell


def is_model_call(request: Any) -> bool:
    """Tell a request to a model, whose reply may be JSON, from one to a program that wraps its reply."""
    return not isinstance(request, dict) or not request.keys().isdisjoint(("messages", "contents", "model"))


def request_in(value: Any, column: str | None) -> Request:
    """Return the query in a text, a list of messages or a request, which stands in `column`."""
    if isinstance(value, list):
        if len(value) == 1 and not (isinstance(value[0], dict) and "role" in value[0]):
            return request_in(value[0], f"{column}.0")  # A batch of one.
        return Request(turns=turns_in([{"role": "user", "content": value}] if _are_parts(value) else value))
    if not isinstance(value, dict):
        return Request("" if value is None else str(value))
    if is_turn(value) or is_part(value):
        return Request(turns=turns_in([value if is_turn(value) else {"role": "user", "content": [value]}]))
    if isinstance(value.get("args"), list) and isinstance(value.get("kwargs"), dict):
        return _request_in_call(value["args"], value["kwargs"], column)
    if value.get("previous_response_id"):
        raise UnusableRowError("it goes on from an earlier response, whose turns it does not hold")
    key = _key_of_text(value, INPUT_KEYS, "input", column)
    if not key:
        return Request()
    request = request_in(opened_request(value[key]), f"{column}.{key}")
    if history := next((value[name] for name in HISTORY_KEYS if isinstance(value.get(name), list)), None):
        request = request.after(turns_in(history))
    for name in SYSTEM_KEYS:
        request = request.with_system(value.get(name))
    return request._replace(
        context=value.get("context") or request.context,
        tools=value.get("tools") or request.tools,
        notes={name: note for name, note in value.items() if name != key and name not in REQUEST_KEYS},
    )


def response_in(value: Any, column: str | None) -> Response:
    """Return the reply in a text, a message, a list of messages or a response, which stands in `column`."""
    if isinstance(value, list):
        if _are_parts(value):
            value = [{"role": "assistant", "content": value}]
        if len(value) == 1 and not (is_turn(value[0]) or is_item(value[0])):
            return response_in(value[0], f"{column}.0")
        return last_reply(turns_in(value))
    if not isinstance(value, dict):
        return Response("" if value is None else as_written(str(value)))
    if is_turn(value) or value.get("tool_calls"):
        return last_reply(turns_in([value if is_turn(value) else value | {"role": "assistant"}]))
    key = None if value.get("error") else _key_of_text(value, REPLY_KEYS, "reply", column)
    if not key:
        return Response()
    inner = value[key]
    while key in ALTERNATIVES and isinstance(inner, list) and inner:
        inner = inner[0]
    response = response_in(inner, f"{column}.{key}")
    return response._replace(
        is_cut_off=response.is_cut_off or is_cut_off(value),
        created=value.get("created") or value.get("created_at") or response.created,
        notes={**{name: note for name, note in value.items() if name != key}, **response.notes},
    )


def last_reply(turns: Sequence[Turn]) -> Response:
    """Return the reply with which these turns end, if they end with the assistant's."""
    if not turns or turns[-1].role in ("user", "system"):
        return Response()
    *earlier, last = turns
    if last.role == "tool" or "tool_calls" in last.message:
        raise UnusableRowError("its reply is a tool call")
    steps = list(takewhile(lambda turn: turn.role in ("assistant", "tool"), reversed(earlier)))[::-1]
    return Response(
        as_written(last.text), is_cut_off(last.notes), steps=steps, notes=last.notes, unstripped=last.text
    )


def is_cut_off(holder: Mapping[str, Any]) -> bool:
    """Tell whether a response or a message says that the model did not finish it."""
    if not holder:
        return False
    details = (holder.get(key) for key in ("response_metadata", "generation_info"))  # LangChain's.
    return (
        holder.get("done") is False
        or holder.get("status") in UNFINISHED
        or any(CUT_OFF.search(str(holder[key])) for key in (*STOP_KEYS, "status") if holder.get(key))
        or any(is_cut_off(detail) for detail in details if isinstance(detail, dict))
    )


def _request_in_call(args: list[Any], kwargs: dict[str, Any], column: str | None) -> Request:
    """Return the query among the arguments of a function that was traced."""
    if not args or not kwargs.keys().isdisjoint(INPUT_KEYS):
        return request_in(kwargs, f"{column}.kwargs")
    if len(args) > 1:
        raise UnusableRowError(
            "its input is a call with several arguments. "
            f"Name the one that holds the text, as in data.columns.input={column}.args.0"
        )
    return request_in(kwargs | {"input": args[0]}, f"{column}.args")


def _key_of_text(envelope: Mapping[str, Any], keys: Sequence[str], field: str, column: str | None) -> Any:
    """Return the key under which an envelope has its text, or None if that is empty."""
    filled = [key for key, value in envelope.items() if value not in (None, "", [], {})]
    if found := next((key for key in keys if key in filled), None):
        return found
    if not filled or not envelope.keys().isdisjoint(keys):
        return None
    if len(envelope) == 1:
        return filled[0]
    raise UnusableRowError(
        f"its {field} is an object of no known form, with the keys {', '.join(map(str, filled)):.100}. "
        f"Name the one that holds the text, as in data.columns.{field}={column}.{filled[0]!s:.40}"
    )


def _are_parts(values: list[Any]) -> bool:
    return any(map(is_part, values)) and not any(map(is_turn, values))


def is_envelope(value: Any) -> bool:
    """Tell whether JSON is a request or a response of a known API, and so no text."""
    first = _first_element(value)
    if not isinstance(first, dict):
        return False
    alternative = next((_first_element(first[key]) for key in ALTERNATIVES if key in first), None)
    return (
        is_turn(first)
        or (is_item(first) and "id" in first)
        or (is_part(first) and isinstance(value, list))
        or "messages" in first
        or is_turn(_first_element(first.get("contents") or first.get("message") or first.get("output")))
        or (isinstance(alternative, dict) and not alternative.keys().isdisjoint(REPLY_KEYS))
        or first.get("object") in ("response", "chat.completion", "text_completion")
        or isinstance(first.get("usage"), dict)
        or first.keys() >= {"response", "done"}
        or not first.keys().isdisjoint(STOP_KEYS)
    )


def _first_element(value: Any) -> Any:
    while isinstance(value, list) and value:
        value = value[0]
    return value
