"""A sample, the outcome of asking it, and a deployment's reply."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self

from sim.core.hashing import digest
from strategies import Answer, Feedback, Query
from strategies.sampling import Sampling

Kind = Literal["upstream", "answerable", "unanswerable", "ood", "unjudged"]
KINDS: tuple[Kind, ...] = ("upstream", "answerable", "unanswerable", "ood")
"""The kinds that a log may state. A row of it that has neither a kind nor an answer is `unjudged`."""

Split = Literal["train", "validation", "test"]

Flaw = Literal["too_long", "unspellable"]
"""Why a model can write no right answer to a question. Training would teach it a corrupted one."""
FLAWS = {
    "too_long": "the right answer is longer than model.max_answer_tokens",
    "unspellable": "the model's tokenizer cannot spell the right answer",
}
NUMBER_PREFIX = "record-"
"""What stands before a number that serves as an id, where a bare one could be another sample's id."""


class Unfinished(str):
    """An answer that the model was still writing when it reached `model.max_answer_tokens`."""

    __slots__ = ()


@dataclass(frozen=True)
class Sample:
    """An input with its right answers.

    Args:
        question: The input, in any task.
        context: A passage that goes with it, if any.
        answers: Every answer that counts as right. The other fields are given by keyword.

    Example:
        >>> Sample("Which port is it on?", "The admin page is on port 8443.", ("8443",)).query.question
        'Which port is it on?'
    """

    question: str
    """The input, in any task."""
    context: str = ""
    answers: tuple[str, ...] = ()
    """Every answer that counts as right. With none, the right answer is to abstain."""
    _: KW_ONLY
    chat: str = ""
    """A conversation of several turns, as in a `Query`."""
    uncut: str = field(default="", repr=False)
    """The hash of its text before that was cut, as in a `Query`."""
    id: str = ""
    source: str = ""
    """The name of its file or dataset, or of its domain where one file holds several."""
    article: str = ""
    """A wider group than the task's, which a held-out pool takes whole."""
    split: Split | None = None
    """The part of its dataset that it was published in, which then decides its pool."""
    kind: Kind | None = None
    judged: bool = True
    """Whether its right answer is known. If not, it is served, and never learned from."""
    rejected: str | None = None
    """A reply that is known to be wrong."""
    logged: str | None = field(default=None, repr=False)  # Stored fingerprints hash a sample's `repr`.
    """The reply that the deployed system gave, if a log records one. A training example has none."""
    score: float | None = field(default=None, repr=False)
    """The stars or the score that the logged reply got, from 0 to 1."""
    comment: str | None = field(default=None, repr=False)
    """What a user wrote about the logged reply."""
    is_audited: bool = field(default=False, repr=False)
    """Whether it is in the random part of a review sheet, so that its feedback is a fair sample."""
    is_agreement: bool = False
    """Whether nobody judged it, so that f_0's own answer stands in for the right one."""
    history: tuple[tuple[float | None, tuple[str, ...]], ...] = ()
    """A fact's right answers over time, the oldest first, each after the time from which they hold."""
    outdated: tuple[str, ...] = ()
    """The answers that were right earlier, and no longer are."""
    time: float | None = None
    """When it was asked, in seconds since 1970."""
    feedback_time: float | None = None
    """When its feedback came, if that was later. It is infinite for feedback that is kept from the run."""
    scorer: str | None = None
    """The built-in scorer that its dataset is published with, if there is one."""
    shortened: bool = False
    """Whether it was cut to fit the model."""
    flaw: Flaw | None = None
    sampling: Sampling | None = field(default=None, repr=False)
    """How a server sampled its reply, which a replay does again."""

    @property
    def query(self) -> Query:
        """The part of it that a deployment sees."""
        return Query(self.question, self.context, self.chat, self.uncut, sampling=self.sampling)

    @property
    def input_key(self) -> str:
        """A text that is equal for copies of one input, whatever their case and spacing."""
        return " ".join(f"{self.question} {self.context}".casefold().split())

    @property
    def texts(self) -> tuple[str, ...]:
        """Every text in it."""
        return self.question, self.context, self.chat, self.rejected or "", self.comment or "", *self.answers

    def with_feedback(self, feedback: Feedback, **changes: Any) -> Self:
        """Return a copy with the right answers and the rejected reply that some feedback establishes.

        Args:
            feedback: What `strategies.feedback.interpret` returned.
            changes: Further fields to replace.
        """
        return replace(self, **labels_in(feedback), **changes)

    def row(self) -> dict[str, Any]:
        """Return its columns in a run's files."""
        row = {
            name: getattr(self, name) for name in ("id", "kind", "source", "question", "context", "answers")
        }
        rejected = None if self.judged else self.rejected
        rare = {
            "untrainable": self.flaw,
            "rejected": rejected,
            "agreement": self.is_agreement,
            "comment": self.comment,
            "audited": self.is_audited,
        }
        return row | {name: value for name, value in rare.items() if value}


def labels_in(feedback: Feedback) -> dict[str, Any]:
    """Return the fields of a sample that interpreted feedback decides."""
    return {
        "answers": feedback.answers or (),
        "judged": feedback.answers is not None,
        "rejected": feedback.rejected,
        "score": feedback.score,
        "comment": feedback.comment,
    }


def query_key(query: Query) -> str:
    """Return the key under which an answer to this query is cached."""
    return digest(query) + query.uncut + (digest(query.sampling) if query.sampling else "")


def numbered(samples: Sequence[Sample]) -> list[Sample]:
    """Give each sample without an id its number."""
    prefix = NUMBER_PREFIX if any(sample.id for sample in samples) else ""
    return [
        sample if sample.id else replace(sample, id=f"{prefix}{n}") for n, sample in enumerate(samples, 1)
    ]


@dataclass(frozen=True)
class Outcome:
    """A sample, what a version answered, and whether that was right.

    Args:
        sample: What was asked, with its right answers.
        answer: What the version answered.
        correct: Whether that was right, or None if that cannot be told.
        abstained: Whether the answer was the abstention.
        is_stale: Whether the answer is wrong, and was right earlier.
    """

    sample: Sample
    answer: Answer
    correct: bool | None
    abstained: bool
    is_stale: bool = False

    def result(self) -> dict[str, Any]:
        """Return the columns that say how it was answered."""
        columns: dict[str, Any] = {"prediction": self.answer.text, "correct": self.correct}
        if self.answer.loss is not None:
            columns["loss"] = self.answer.loss
        if self.answer.added_tokens:
            columns["added_tokens"] = self.answer.added_tokens
        if self.is_stale:
            columns["stale"] = True
        return columns

    def row(self) -> dict[str, Any]:
        """Return all of its columns in a run's files."""
        return self.sample.row() | self.result() | {"abstained": self.abstained}


@dataclass(frozen=True)
class Reply:
    """A deployment's answer to a user."""

    id: int
    """The id under which its feedback can come. Ids count up from 0."""
    query: Query
    answer: Answer
    version: int
    seconds: float | None = None
    """How long its batch took, or None if the version had answered the same query before."""
    user: str | None = None
    """The user that a server's client named for it."""
    alias: str | None = None
    """What its client knows it by, if it was streamed and so needed a name before it had an id."""
