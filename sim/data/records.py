"""Questions as they are read, and as they are asked."""

import hashlib
import json
from dataclasses import dataclass
from typing import Literal

from sim.tasks.scoring import Scorer

Kind = Literal["upstream", "answerable", "unanswerable", "ood", "unjudged"]
KINDS: tuple[Kind, ...] = ("upstream", "answerable", "unanswerable", "ood")
"""Those that a log may state. A row of it that has neither a kind nor an answer is `unjudged`."""
Flaw = Literal["too_long", "unspellable"]
"""Why a model can write no right answer to a question. Training would teach it a corrupted one."""
FLAWS = {
    "too_long": "the right answer is longer than model.max_answer_tokens",
    "unspellable": "the model's tokenizer cannot spell the right answer",
}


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
    judged: bool = True
    """False for a row of a log that gives no answer, and does not say that there is none."""
    scorer: Scorer = "strict"


@dataclass(frozen=True)
class Item:
    """A question whose context fits the model."""

    id: str
    kind: Kind
    source: str
    question: str
    context: str
    answers: tuple[str, ...]
    scorer: Scorer = "strict"
    judged: bool = True
    """False if its right answer is unknown: it is then served, and neither scored nor learned from."""
    flaw: Flaw | None = None


def digest(*parts: object) -> str:
    """A hash that is the same in every process, for fingerprints and for seeded orders."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:16]
