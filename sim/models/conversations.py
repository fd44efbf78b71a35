"""From a conversation to the token ids that a model reads."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, Protocol

from jinja2 import TemplateError

from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.core.messages import LONGEST_TOKEN, Message, as_text, transcript
from sim.models.chat import render

Tools = list[Any] | None
MOST_CUTS = 48
"""After this many cuts within turns, a conversation keeps its last tokens. Each cut renders it anew."""


class ChatModel(Protocol):
    """The part of a `Generator` that a conversation is encoded with."""

    config: ModelConfig
    tokenizer: Any

    def plain_ids(self, text: str) -> tuple[int, ...]: ...


def truncated_ids(
    generator: ChatModel, messages: list[Message], tools: Tools, limit: int
) -> tuple[tuple[int, ...], bool]:
    """Return a conversation's ids within `limit` tokens, and whether it had to be shortened.

    The oldest exchanges go first, then the tools' definitions, then the middle of the longest turns.
    """
    most = limit * LONGEST_TOKEN
    cut = [_cut(message, most) for message in messages]
    start = next(index for index, turn in enumerate(cut) if turn["role"] != "system")
    stops = [start, *(index for index in range(start + 1, len(cut)) if cut[index]["role"] == "user")]

    @cache
    def ids_from(stop: int) -> tuple[int, ...]:
        return conversation_ids(generator, cut[:start] + cut[stop:], tools)

    def fits_from(stop: int) -> bool:
        characters = sum(len(turn["content"]) for turn in cut[:start] + cut[stop:])
        return characters <= most and len(ids_from(stop)) <= limit

    stop = start if fits_from(start) else stops[bisect_left(stops, True, hi=len(stops) - 1, key=fits_from)]
    kept = cut[:start] + cut[stop:]
    ids = ids_from(stop)
    has_tools = True
    for _ in range(MOST_CUTS):
        excess = len(ids) - limit
        if excess <= 0:
            return ids, kept != messages or not has_tools
        longest = max(range(len(kept)), key=lambda index: len(as_text(kept[index])))
        text = as_text(kept[longest])
        if tools and has_tools:
            has_tools = False
        elif len(text) > 1:
            tokens = len(generator.plain_ids(text))
            length = min(len(text) - 1, max(len(text) // 2, len(text) * (tokens - excess) // max(tokens, 1)))
            kept[longest] = _cut(_spelt_out(kept[longest]), length)
        else:  # Only the turns' markers are left.
            break
        ids = conversation_ids(generator, kept, None)
    return ids[-limit:], True


def conversation_ids(generator: ChatModel, messages: list[Message], tools: Tools) -> tuple[int, ...]:
    """Return the ids of a conversation, up to where the reply begins."""
    tokenizer = generator.tokenizer
    if not tokenizer.chat_template:
        return generator.plain_ids(
            messages[0]["content"] if len(messages) == 1 else f"{transcript(messages)}\nassistant:"
        )
    text = None
    for form, offered in _forms(messages, tools):
        with suppress(TemplateError, TypeError):
            text = render(tokenizer, form, tools=offered, add_generation_prompt=True)
            if _shows_all(text, form):
                break
    if text is None:
        roles = ", ".join(message["role"] for message in messages)
        raise InputError(
            f"The chat template of model.name={generator.config.name} refuses the turns {roles:.200}."
        )
    return tuple(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _forms(messages: list[Message], tools: Tools) -> Iterator[tuple[list[Message], Tools]]:
    """Yield ever plainer forms of a conversation, since many templates know no tools or no system turn."""
    yield messages, tools
    spelt = [_spelt_out(message) for message in messages]
    yield spelt, None
    yield _system_and_alternating(spelt), None
    yield _alternating(spelt), None


def without_tools(messages: list[Message]) -> list[Message]:
    """Return a conversation as it is or, if it has calls of tools, with those spelt out as text."""
    if any(message["role"] == "tool" or "tool_calls" in message for message in messages):
        return _system_and_alternating([_spelt_out(message) for message in messages])
    return messages


def _system_and_alternating(messages: list[Message]) -> list[Message]:
    lead = messages[:1] if messages[0]["role"] == "system" else []
    return lead + _alternating(messages[len(lead) :])


def _alternating(messages: list[Message]) -> list[Message]:
    """Return the same text in turns of the user and the assistant alone, of which the user has the first."""
    turns = []
    for is_assistant, group in groupby(messages, lambda message: message["role"] == "assistant"):
        texts = [f"tool: {turn['content']}" if turn["role"] == "tool" else turn["content"] for turn in group]
        turns.append({"role": "assistant" if is_assistant else "user", "content": "\n\n".join(texts)})
    if turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": ""})
    return turns


def _shows_all(text: str, messages: list[Message]) -> bool:
    """Tell whether a template's text has every turn. It may quote a tool's result, and drop old reasoning."""
    calls = [call["function"]["name"] for message in messages for call in message.get("tool_calls", ())]
    said = [turn["content"].rpartition("</think>")[2].strip() for turn in messages if turn["role"] != "tool"]
    words = [
        word
        for turn in messages
        if turn["role"] == "tool"
        for word in re.findall(r"[a-z0-9]{3,}", turn["content"])[:3]
    ]
    return all(part in text for part in (*calls, *said, *words))


def _spelt_out(message: Message) -> Message:
    return {"role": message["role"], "content": as_text(message)}


def _cut(message: Message, length: int) -> Message:
    """Cut the middle out of a long turn, since an instruction may stand at either end."""
    text = message["content"]
    tail = length // 2
    return (
        message
        if len(text) <= length
        else message | {"content": text[: length - tail] + text[len(text) - tail :]}
    )
