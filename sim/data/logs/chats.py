"""Conversations: their turns, from any vendor's spelling to OpenAI's, and the query that they make."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sim.core.messages import Message, transcript
from sim.data.json_rows import with_numbers
from sim.data.rows import UnusableRowError

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
ROLE_KEYS = ("role", "from", "type")
CONTENT_KEYS = ("content", "value", "parts", "refusal", "text")
MESSAGE_KEYS = frozenset((*ROLE_KEYS, *CONTENT_KEYS, "tool_calls", "tool_call_id", "name"))
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
TOOL_CALL_PARTS = ("tool_use", "tool_call", "function_call")
TOOL_RESULT_PARTS = ("tool_result", "tool_call_response", "function_call_output")


class Turn(NamedTuple):
    """A message, with the other keys that its log has beside it, such as a `weight` or a rating."""

    message: Message
    notes: Mapping[str, Any] = {}

    @property
    def role(self) -> str:
        return self.message["role"]

    @property
    def text(self) -> str:
        return self.message["content"]


def turn_of(role: str, text: str) -> Turn:
    """Return a turn that holds only text."""
    return Turn({"role": role, "content": text})


def is_turn(value: Any) -> bool:
    """Tell whether a value is a message, in any spelling that `turns_in` reads."""
    if not isinstance(value, dict):
        return False
    turn = _unwrapped(value)
    return _role_name(turn) in ROLES and any(key in turn for key in (*CONTENT_KEYS, "tool_calls"))


def is_item(value: Any) -> bool:
    """Tell whether a value stands among messages without being one, as in OpenAI's Responses."""
    if not isinstance(value, dict) or value.get("role"):
        return False
    kind = str(value.get("type"))
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def is_part(value: Any) -> bool:
    """Tell whether a value is a piece of a message's content."""
    return isinstance(value, dict) and value.get("type") in (*TEXT_PARTS, *REASONING_PARTS, "tool_use")


def turns_in(messages: list[Any]) -> list[Turn]:
    """Return the checked turns of a list of messages, without the model's reasoning.

    It reads the messages of OpenAI, Anthropic, Gemini, LangChain, ShareGPT and OpenTelemetry.
    """
    turns = []
    for message in messages:
        match message:
            case {"role": "system" | "user" | "assistant" as role, "content": str(text)} if len(message) == 2:
                turns.append(Turn({"role": role, "content": str(text)}))  # Nearly all are this plain.
            case _:
                turns += _turns(message)
    return turns


def text_in(content: Any, separator: str = "\n") -> str:
    """Return the text of a message's content: a string, or parts that the `separator` joins."""
    if isinstance(content, str):
        return str(content)
    if isinstance(content, dict) and "type" not in content and "parts" not in content:
        return json.dumps(with_numbers(content), ensure_ascii=False)
    if not isinstance(content, list | dict):
        return "" if content is None else str(content)
    texts = []
    for part in _parts(content):
        kind = part.get("type") or ("text" if "text" in part else next(iter(part), "text"))
        if kind in TEXT_PARTS and not part.get("thought"):
            texts.append(str(_first(part, ("text", "content", "refusal"))))
        elif kind not in (*TEXT_PARTS, *REASONING_PARTS, *TOOL_CALL_PARTS, *TOOL_RESULT_PARTS):
            raise UnusableRowError(f"it holds a part that is no text, of the type {kind!s:.40}")
    return separator.join(texts)


def messages_in(value: Any) -> list[Message]:
    """Return the checked turns of a list of messages, or of an object that has one."""
    messages = value.get("messages") if isinstance(value, dict) else value
    if not isinstance(messages, list):
        raise ValueError("it has no list of `messages`")
    return [turn.message for turn in turns_in(messages)]


def last_user_turn(messages: list[Message]) -> int:
    """Return the index of the last turn that is the user's."""
    turns = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not turns:
        raise UnusableRowError("it has no user's turn")
    return turns[-1]


def as_query(messages: list[Message], tools: Any) -> tuple[str, str, str]:
    """Return the `question`, `context` and `chat` of the query that these turns make."""
    last = last_user_turn(messages)
    question = messages[last]["content"].strip()
    if len(messages) == 1 and not tools:
        return question, "", ""
    before, after = messages[:last], messages[last + 1 :]
    chat: dict[str, Any] = {"messages": [*before, messages[last] | {"content": question}, *after]}
    if tools:
        chat["tools"] = with_numbers(tools)
    return question, transcript(before + after), json.dumps(chat, ensure_ascii=False)


def _turns(message: Any) -> Iterator[Turn]:
    if isinstance(message, list | tuple) and len(message) == 2 and str(message[0]) in ROLES:
        message = {"role": message[0], "content": message[1]}  # LangChain's shorthand.
    if not isinstance(message, dict):
        raise ValueError("a message is not an object with a `role` and a `content`")
    if is_item(message):
        if message["type"] not in (*TOOL_CALL_PARTS, *TOOL_RESULT_PARTS):
            return  # Reasoning, or a tool that the vendor ran by itself.
        message = {"role": "assistant", "content": [message]}
    message = _unwrapped(message)
    role = _role_name(message)
    if role == "function_call":  # ShareGPT has the call as JSON in a text.
        role, message = "assistant", {"tool_calls": json.loads(str(message.get("value")))}
    if role not in ROLES:
        raise ValueError(f"a message has the role {role!r:.40}, which is not system, user, assistant or tool")
    content = _first(message, CONTENT_KEYS)
    parts = _parts(content) if isinstance(content, list) else []
    results = [part for part in parts if part.get("type") in TOOL_RESULT_PARTS]
    yield from map(_tool_result, results)
    if results and len(results) == len(parts):
        return
    # A model's parts run on, as when a citation parts a sentence.
    separator = "" if ROLES[role] == "assistant" else "\n"
    checked: Message = {"role": ROLES[role], "content": text_in(content, separator)}
    listed = message.get("tool_calls") or []
    calls = [*(listed if isinstance(listed, list) else [listed])]
    calls += [part for part in parts if part.get("type") in TOOL_CALL_PARTS]
    if calls:
        checked["tool_calls"] = list(map(_tool_call, calls))
    checked |= {key: str(message[key]) for key in ("tool_call_id", "name") if message.get(key)}
    yield Turn(checked, {key: value for key, value in message.items() if key not in MESSAGE_KEYS})


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a message that LangChain has serialised, and any other message as it is."""
    if isinstance(fields := message.get("kwargs"), dict) and isinstance(path := message.get("id"), list):
        role = str(path[-1:]).strip("[']").removesuffix("Chunk").removesuffix("Message")
        return fields | {"role": fields.get("role") or role}
    if isinstance(fields := message.get("data"), dict) and message.keys() == {"type", "data"}:
        return fields | {"type": message["type"]}
    return message


def _role_name(message: Mapping[str, Any]) -> str:
    return str(_first(message, ROLE_KEYS)).strip().lower()


def _first(holder: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    """Return the first value under `keys` that is not empty, or else an empty text."""
    for key in keys:
        if (value := holder.get(key)) not in (None, ""):
            return value
    return ""


def _parts(content: list[Any] | dict[str, Any]) -> list[dict[str, Any]]:
    listed = content.get("parts", [content]) if isinstance(content, dict) else content
    return [part if isinstance(part, dict) else {"text": part} for part in listed]


def _tool_call(call: Any) -> dict[str, Any]:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not (isinstance(function, dict) and function.get("name")):
        raise ValueError("a tool call has no function with a `name`")
    arguments = with_numbers(_first(function, ("arguments", "args", "input")) or {})
    with suppress(TypeError, ValueError):  # OpenAI keeps them as text, and chat templates take an object.
        arguments = json.loads(arguments)
    checked = {"type": "function", "function": {"name": str(function["name"]), "arguments": arguments}}
    identifier = _first(call, ("call_id", "id"))
    return checked | ({"id": str(identifier)} if identifier else {})


def _tool_result(part: Mapping[str, Any]) -> Turn:
    message = {"role": "tool", "content": text_in(_first(part, ("content", "output", "response", "result")))}
    identifier = _first(part, ("tool_use_id", "call_id", "id"))
    return Turn(message | ({"tool_call_id": str(identifier)} if identifier else {}))
