"""Shortening a context to the model's limit without cutting off its answer."""

import re
from collections.abc import Callable
from random import Random

from sim.core.messages import LONGEST_TOKEN
from sim.tasks.qa.layouts import Record

SpareTokens = Callable[[str, str], int]
"""How many more tokens the prompt of a question and a context could hold; negative if it is too long."""


def fit_window(record: Record, spare_tokens: SpareTokens, rng: Random) -> str | None:
    """Return the context, or a window of it with the answer at a random place, or None if neither fits."""
    context = record.context
    share_before = rng.random()
    span = _answer_span(record) if record.answers else (round(rng.random() * len(context)),) * 2

    def window(width: int) -> str | None:
        if width >= len(context):
            return context
        if span is None or width < span[1] - span[0]:
            return None
        slack = width - (span[1] - span[0])
        start = min(max(span[0] - round(share_before * slack), 0), len(context) - width)
        stop = start + width
        # Whole words, where the script has spaces.
        if start > 0 and (space := context.find(" ", start - 1, span[0])) >= 0:
            start = space + 1
        if stop < len(context) and (space := context.rfind(" ", span[1], stop + 1)) >= 0:
            stop = space
        return context[start:stop]

    return widest(window, len(context), record.question, spare_tokens)


def fit_beginnings(question: str, context: str, spare_tokens: SpareTokens) -> tuple[str, str]:
    """Return as much of both as fits.

    A question that leaves its context no room is cut to half of the prompt.
    """
    room = spare_tokens("", "")
    question = question[: room * LONGEST_TOKEN]
    reserved = room // 2 if context else 0
    if spare_tokens(question, "") < bool(context):
        while question and (spare := spare_tokens(question, "")) < reserved:
            question = question[: min(len(question) - 1, len(question) * (room - reserved) // (room - spare))]
    return question, widest(lambda width: context[:width], len(context), question, spare_tokens) or ""


def widest(
    build: Callable[[int], str | None], width: int, question: str, spare_tokens: SpareTokens
) -> str | None:
    """Return what `build` makes of at most `width` characters, narrowed until the prompt fits."""
    room = spare_tokens(question, "")
    width = min(width, room * LONGEST_TOKEN)
    while width > 0 and (context := build(width)):
        spare = spare_tokens(question, context)
        if spare >= 0:
            return context
        width = min(len(context) - 1, len(context) * room // (room - spare))
    return None


def _answer_span(record: Record) -> tuple[int, int] | None:
    target = record.answers[0]
    start = record.answer_start
    if start is not None and start >= 0 and record.context.startswith(target, start):
        return start, start + len(target)
    escaped = re.escape(target)
    for pattern in (rf"(?<!\w){escaped}(?!\w)", escaped):
        if found := re.search(pattern, record.context, re.IGNORECASE):
            return found.span()
    return None
