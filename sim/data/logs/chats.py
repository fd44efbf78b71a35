"""Conversations in OpenAI's form, as logs hold them."""

import ast
import json
from contextlib import suppress
from typing import Any

from sim.data.json_rows import Number

Message = dict[str, Any]
"""A turn with a `role`, a `content` that is text, and perhaps `tool_calls`."""
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


class UnusableRowError(ValueError):
    """A well-formed row that is no query in text. A log leaves it out, and says so."""


def parsed(cell: Any) -> Any:
    """Return the list or the object that a table's cell has as text, or else the cell itself."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("[", "{"):
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's notation.
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(cell.strip())
        if "}\n {" in cell:  # NumPy leaves out the commas.
            return value if isinstance(value := parsed(cell.replace("}\n {", "}, {")), list) else cell
    return cell


def opened(cell: Any) -> Any:
    """Return a cell as `parsed` does if it holds messages, a request or a response. Other text stays text."""
    if not (isinstance(cell, str) and ("role" in cell or "choices" in cell)):
        return cell
    first = value[0] if isinstance(value := parsed(cell), list) and value else value
    is_chat = isinstance(first, dict) and (
        ("content" in first and str(first.get("role")).lower() in ROLES) or "messages" in first
    )
    is_completion = isinstance(first, dict) and isinstance(choices := first.get("choices"), list)
    return value if is_chat or (is_completion and choices and isinstance(choices[0], dict)) else cell


def messages_in(value: Any) -> list[Message]:
    """Return the checked turns of a list of messages, or of an object that has one."""
    turns = value.get("messages") if isinstance(value, dict) else value
    if not isinstance(turns, list):
        raise ValueError("it has no list of `messages`")
    return list(map(_message, turns))


def reply_in(value: Any) -> str:
    """Return the text of a reply: a string, a message, a list of them, or a chat completion."""
    if isinstance(value, dict) and "role" not in value:
        choices = value.get("choices")
        if not choices and (value.get("error") or not any(value.values()) or choices == []):
            return ""  # The request failed.
        if not (isinstance(choices, list) and isinstance(choices[0], dict)):
            raise ValueError("its reply has neither `choices` nor a `role`")
        value = choices[0].get("message") or choices[0].get("text")
        value = {"role": "assistant"} | value if isinstance(value, dict) else value
    if not isinstance(value, list | dict):
        return "" if value is None else str(value).strip()
    turns = messages_in(value if isinstance(value, list) else [value])
    if any("tool_calls" in turn for turn in turns):
        raise UnusableRowError("its reply is a tool call")
    return turns[-1]["content"].strip() if turns else ""


def as_text(message: Message) -> str:
    """Return what a turn says, with its tool calls spelt out."""
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [f"{each['name']}({json.dumps(each['arguments'], ensure_ascii=False)})" for each in functions]
    return "\n".join(filter(None, [message["content"], *calls]))


def transcript(messages: list[Message]) -> str:
    """Return turns as lines of text."""
    return "\n".join(f"{message['role']}: {as_text(message)}" for message in messages)


def last_user_turn(messages: list[Message]) -> int:
    """Return the index of the last turn that is the user's."""
    if not (turns := [index for index, message in enumerate(messages) if message["role"] == "user"]):
        raise UnusableRowError("it has no user's turn")
    return turns[-1]


def as_query(messages: list[Message], tools: Any) -> tuple[str, str, str]:
    """Return the `question`, `context` and `chat` of the query that these turns make."""
    last = last_user_turn(messages)
    question = messages[last]["content"] = messages[last]["content"].strip()
    if len(messages) == 1 and not tools:
        return question, "", ""
    chat = {"messages": messages} | ({"tools": _with_numbers(tools)} if tools else {})
    return question, transcript(messages[:last] + messages[last + 1 :]), json.dumps(chat, ensure_ascii=False)


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise ValueError("a message is not an object with a `role` and a `content`")
    if (role := str(turn.get("role")).strip().lower()) not in ROLES:
        raise ValueError(
            f"a message has the role {turn.get('role')!r:.40}, which is none of {', '.join(ROLES)}"
        )
    message: Message = {"role": ROLES[role], "content": _content(turn.get("content") or turn.get("refusal"))}
    if calls := turn.get("tool_calls"):
        message["tool_calls"] = list(map(_tool_call, calls if isinstance(calls, list) else [calls]))
    return message | {key: str(turn[key]) for key in ("tool_call_id", "name") if turn.get(key)}


def _content(content: Any) -> str:
    if isinstance(content, dict):
        content = [content] if "type" in content else json.dumps(_with_numbers(content), ensure_ascii=False)
    if not isinstance(content, list):
        return "" if content is None else str(content)
    parts = [part if isinstance(part, dict) else {"text": part} for part in content]
    if others := [part["type"] for part in parts if (part.get("type") or "text") not in TEXT_PARTS]:
        raise UnusableRowError(f"it holds a part that is no text, of the type {others[0]!s:.40}")
    return "\n".join(str(part.get("text") or part.get("refusal") or "") for part in parts)


def _tool_call(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and function.get("name")):
        raise ValueError("a tool call has no function with a `name`")
    arguments = _with_numbers(function.get("arguments") or {})
    with suppress(TypeError, ValueError):  # OpenAI keeps them as text, and chat templates take an object.
        arguments = json.loads(arguments)
    named = {"type": "function", "function": {"name": str(function["name"]), "arguments": arguments}}
    return named | ({"id": str(call["id"])} if call.get("id") else {})


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return json.loads(value) if isinstance(value, Number) else value
