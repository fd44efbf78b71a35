"""HotpotQA's contexts, answerable or made unanswerable, and alike in length."""

from collections.abc import Sequence
from functools import partial
from random import Random

from sim.scorers.normalise import normalise
from sim.tasks.qa.fitting import SpareTokens, widest
from sim.tasks.qa.layouts import Paragraph, Record

UNANSWERABLE_TRIES = 0.6
"""The share of samples that it tries to make unanswerable. Some tries fail, which leaves about half."""


def fit_paragraphs(
    record: Record, spare_tokens: SpareTokens, rng: Random
) -> tuple[str, tuple[str, ...]] | None:
    """Return the context and answers of one variant of the question, or None if its support does not fit."""
    support = [paragraph for paragraph in record.paragraphs if paragraph.supporting]
    if not support:
        return None
    dropped = rng.sample(support, rng.randint(1, min(2, len(support))))
    remaining = [paragraph for paragraph in record.paragraphs if paragraph not in dropped]
    # Either variant may be only as long as the shorter one can be, so that length says nothing of the label.
    width = max(_length(remaining), _length(support))
    whole = widest(partial(_context, record.paragraphs), width, record.question, spare_tokens)
    if whole is None:
        return None
    answer = normalise(record.answers[0])
    if rng.random() < UNANSWERABLE_TRIES and answer not in ("yes", "no") and _length(remaining) >= len(whole):
        lacking = widest(partial(_context, remaining), width, record.question, spare_tokens)
        if lacking and answer not in normalise(lacking):
            return lacking, ()
    return whole, record.answers


def _context(paragraphs: Sequence[Paragraph], width: int) -> str | None:
    """Return a context of at most `width` characters, or None if the supporting sentences do not fit.

    Other sentences join those while they fit, first from the supporting paragraphs.
    """
    kept = [set(paragraph.supporting) for paragraph in paragraphs]
    spare = width - sum(
        len(_text(paragraph, paragraph.supporting)) + 1 for paragraph in paragraphs if paragraph.supporting
    )
    if spare < -1:
        return None
    for paragraph, chosen in sorted(zip(paragraphs, kept, strict=True), key=lambda pair: not pair[1]):
        for index, sentence in enumerate(paragraph.sentences):
            if index in chosen:
                continue
            cost = len(sentence.strip()) + 1 + (0 if chosen else len(paragraph.title) + 2)
            if cost > spare + 1:
                break
            chosen.add(index)
            spare -= cost
    return " ".join(
        _text(paragraph, chosen) for paragraph, chosen in zip(paragraphs, kept, strict=True) if chosen
    )


def _text(paragraph: Paragraph, chosen: set[int] | frozenset[int]) -> str:
    return f"{paragraph.title}: " + " ".join(paragraph.sentences[index].strip() for index in sorted(chosen))


def _length(paragraphs: Sequence[Paragraph]) -> int:
    return sum(len(_text(paragraph, set(range(len(paragraph.sentences))))) + 1 for paragraph in paragraphs)
