"""The turns of a conversation, in OpenAI's format, and their text."""

import json
from typing import Any

Message = dict[str, Any]
"""A turn with a `role`, a `content` that is text, and perhaps `tool_calls`."""
LONGEST_TOKEN = 20
"""The most characters in a token. It only bounds a first guess, so that no huge text is tokenised whole."""


def as_text(message: Message) -> str:
    """Return what a turn says, with its tool calls spelt out."""
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [f"{call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})" for call in functions]
    return "\n".join(filter(None, [message["content"], *calls]))


def transcript(messages: list[Message]) -> str:
    """Return turns as lines of text."""
    return "\n".join(f"{message['role']}: {as_text(message)}" for message in messages)
