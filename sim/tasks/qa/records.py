"""A question as its dataset gives it, before its context is fitted to a model."""

from dataclasses import dataclass

from sim.core.samples import Sample


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of a HotpotQA context."""

    title: str
    sentences: tuple[str, ...]
    supporting: frozenset[int]
    """The sentences that the answer rests on; none in a distractor."""


@dataclass(frozen=True, kw_only=True)
class Record(Sample):
    """A sample with what its dataset says of where the answer lies."""

    answer_start: int | None = None
    paragraphs: tuple[Paragraph, ...] = ()
    """HotpotQA's paragraphs, from which a context is built. `context` is then the supporting ones."""
