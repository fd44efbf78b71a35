"""From a conversation to the token ids that a model reads."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from sim.core.errors import InputError
from sim.data.logs.chats import Message, as_text, transcript
from sim.data.rows import LONGEST_TOKEN
from sim.models.chat import render

if TYPE_CHECKING:
    from sim.models.generator import Generator

Tools = list[Any] | None
MOST_CUTS = 48
"""After this many cuts within turns, a conversation keeps its last tokens. Each cut renders it anew."""


def truncated_ids(
    generator: Generator, messages: list[Message], tools: Tools
) -> tuple[tuple[int, ...], bool]:
    """Return a conversation's ids within `model.max_input_tokens`, and whether it had to be shortened.

    The oldest exchanges go first, then the tools' definitions, then the middle of the longest turns.
    """
    limit = generator.config.max_input_tokens
    most = limit * LONGEST_TOKEN
    cut = [_cut(message, most) for message in messages]
    start = next(index for index, each in enumerate(cut) if each["role"] != "system")
    stops = [start, *(index for index in range(start + 1, len(cut)) if cut[index]["role"] == "user")]

    @cache
    def ids_from(stop: int) -> tuple[int, ...]:
        return conversation_ids(generator, cut[:start] + cut[stop:], tools)

    def fits_from(stop: int) -> bool:
        characters = sum(len(each["content"]) for each in cut[:start] + cut[stop:])
        return characters <= most and len(ids_from(stop)) <= limit

    stop = start if fits_from(start) else stops[bisect_left(stops, True, hi=len(stops) - 1, key=fits_from)]
    kept, ids, has_tools = cut[:start] + cut[stop:], ids_from(stop), True
    for _ in range(MOST_CUTS):
        if (excess := len(ids) - limit) <= 0:
            return ids, kept != messages or not has_tools
        longest = max(range(len(kept)), key=lambda index: len(as_text(kept[index])))
        if tools and has_tools:
            has_tools = False
        elif len(text := as_text(kept[longest])) > 1:
            tokens = len(generator.plain_ids(text))
            length = min(len(text) - 1, max(len(text) // 2, len(text) * (tokens - excess) // max(tokens, 1)))
            kept[longest] = _cut(_spelt_out(kept[longest]), length)
        else:  # Only the turns' markers are left.
            break
        ids = conversation_ids(generator, kept, None)
    return ids[-limit:], True


def conversation_ids(generator: Generator, messages: list[Message], tools: Tools) -> tuple[int, ...]:
    """Return the ids of a conversation, up to where the reply begins."""
    tokenizer = generator.tokenizer
    if not tokenizer.chat_template:
        return generator.plain_ids(
            messages[0]["content"] if len(messages) == 1 else f"{transcript(messages)}\nassistant:"
        )
    text = None
    for form, own_tools in _forms(messages, tools):
        with suppress(TemplateError, TypeError):
            text = render(tokenizer, form, tools=own_tools, add_generation_prompt=True)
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
    yield (spelt := list(map(_spelt_out, messages))), None
    lead = spelt[:1] if spelt[0]["role"] == "system" else []
    yield lead + _alternating(spelt[len(lead) :]), None
    yield _alternating(spelt), None


def _alternating(messages: list[Message]) -> list[Message]:
    """Return the same text in turns of the user and the assistant alone, of which the user has the first."""
    turns = []
    for is_assistant, own in groupby(messages, lambda message: message["role"] == "assistant"):
        texts = ("tool: " * (message["role"] == "tool") + message["content"] for message in own)
        turns.append({"role": "assistant" if is_assistant else "user", "content": "\n\n".join(texts)})
    return [{"role": "user", "content": ""}] * (turns[0]["role"] != "user") + turns


def _shows_all(text: str, messages: list[Message]) -> bool:
    """Tell whether a template's text has every turn. It may quote a tool's result, and drop old reasoning."""
    calls = [call["function"]["name"] for message in messages for call in message.get("tool_calls", ())]
    said = [each["content"].rpartition("</think>")[2].strip() for each in messages if each["role"] != "tool"]
    words = [
        word
        for each in messages
        if each["role"] == "tool"
        for word in re.findall(r"[a-z0-9]{3,}", each["content"])[:3]
    ]
    return all(part in text for part in (*calls, *said, *words))


def _spelt_out(message: Message) -> Message:
    return {"role": message["role"], "content": as_text(message)}


def _cut(message: Message, length: int) -> Message:
    """Cut the middle out of a long turn, since an instruction may stand at either end."""
    text, tail = message["content"], length // 2
    return (
        message
        if len(text) <= length
        else message | {"content": text[: length - tail] + text[len(text) - tail :]}
    )
