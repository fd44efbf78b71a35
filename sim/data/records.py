"""Questions as they are read, and as they are asked."""

import hashlib
import json
from dataclasses import dataclass
from typing import Literal

Kind = Literal["upstream", "answerable", "unanswerable", "ood"]
KINDS: tuple[Kind, ...] = ("upstream", "answerable", "unanswerable", "ood")


@dataclass(frozen=True)
class Paragraph:
    title: str
    sentences: tuple[str, ...]
    supporting: frozenset[int]
    """The sentences that the answer rests on; none in a distractor."""


@dataclass(frozen=True)
class Record:
    """A question as its source gives it."""

    id: str
    question: str
    context: str
    answers: tuple[str, ...]
    """The first is the training target. With none, the question is unanswerable."""
    answer_start: int | None = None
    article: str = ""
    domain: str = ""
    """Set where one source holds several."""
    paragraphs: tuple[Paragraph, ...] = ()
    """HotpotQA's, from which a context is built. `context` is then the supporting ones."""
    kind: Kind | None = None
    """As a log states it."""


@dataclass(frozen=True)
class Item:
    """A labelled question whose context fits the model."""

    id: str
    kind: Kind
    source: str
    question: str
    context: str
    answers: tuple[str, ...]


def digest(*parts: object) -> str:
    """A hash that is the same in every process, for fingerprints and for seeded orders."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:16]
