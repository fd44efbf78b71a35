"""A row's layouts: SQuAD's, MRQA's and HotpotQA's, official or the hub's, and the plain record."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from sim.config.data import NO_COLUMN, ColumnsConfig
from sim.core.errors import InputError
from sim.core.samples import Sample, numbered
from sim.data.answers import as_rows, is_placeholder, is_printed_list, list_in_cell
from sim.data.json_rows import Number
from sim.data.rows import Record as Row
from sim.data.rows import check_texts, parse_records
from sim.scorers.normalise import normalise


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


ID_TYPES = (str, Number, int, float)
PUBLISHED_ID = re.compile("[0-9a-f]{24}")
"""The form of the ids of SQuAD and HotpotQA."""


def _as_tuples(*names: str) -> BeforeValidator:
    def convert(value: Any) -> Any:
        return [tuple(map(row.get, names)) for row in as_rows(value)] if isinstance(value, dict) else value

    return BeforeValidator(convert)


Text = Annotated[str, Field(pattern=r"\S")]


class _Fields(BaseModel):
    """The base of all layouts and of their parts, which takes numbers as text."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class Span(_Fields):
    """An answer's text, and where it starts in the context if that is known."""

    text: str
    answer_start: int | None = None


class Question(_Fields):
    """A question with its answers, in the columns that all layouts share."""

    id: str | None = Field(None, validation_alias=AliasChoices("qid", "id", "_id"))
    question: Text
    answers: list[Span] = []
    answer: str | None = None
    detected_answers: Any = None

    @field_validator("detected_answers")
    @classmethod
    def _keep_only_spans(cls, cell: Any) -> Any:
        first = cell[0] if isinstance(cell, list) and cell else cell
        return cell if isinstance(first, dict) and "char_spans" in first else None

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, row: Any) -> Any:
        """Take a list under `answer` as one under `answers`, unless it is a quote from the context."""
        if not isinstance(row, dict):
            return row
        # A column may only share its name with a dataset's id, as MongoDB's `_id` does.
        row = {
            name: cell for name, cell in row.items() if name not in ("_id", "qid") or type(cell) in ID_TYPES
        }
        answer = row.get("answer")
        answers = row.get("answers")
        is_list = isinstance(answer, list | dict) or is_printed_list(answer, row.get("context"))
        if is_list and answers in (None, ""):
            return row | {"answer": None, "answers": answer}
        return row

    @field_validator("answers", mode="before")
    @classmethod
    def _as_answers(cls, value: Any) -> Any:
        value = as_rows(list_in_cell(value) if isinstance(value, str) else value)
        listed = value if isinstance(value, list) else [value]
        return [
            entry if isinstance(entry, dict) else {"text": entry} for entry in listed if entry is not None
        ]

    def record(self, context: str, article: str = "", domain: str = "") -> Record:
        """Return the record of this question on `context`."""
        if self.answer and is_placeholder(self.answer.strip(), context):
            raise ValueError(f"{self.answer!r} is no answer. Leave it empty if the question has none")
        answers = [answer for answer in [*self.answers, Span(text=self.answer or "")] if answer.text.strip()]
        answers = self._detected(context, answers) + answers
        texts = tuple(dict.fromkeys(answer.text.strip() for answer in answers))
        return Record(
            self.question.strip(),
            context,
            texts,
            id=(self.id or "").strip(),
            source=domain,
            article=article,
            answer_start=answers[0].answer_start if answers else None,
            scorer="squad" if self._is_published() else None,
        )

    def _is_published(self) -> bool:
        """Tell a row of MRQA or SQuAD from a user's own, which may borrow SQuAD's layout."""
        has_span = any(answer.answer_start is not None for answer in self.answers)
        return bool(self.detected_answers or (has_span and PUBLISHED_ID.fullmatch(self.id or "")))

    def _detected(self, context: str, answers: list[Span]) -> list[Span]:
        """Return MRQA's answer as the context spells it, since its listed ones are lower-case aliases."""
        golds = {normalise(answer.text) for answer in answers}
        for detected in as_rows(self.detected_answers or []):
            for start, last in Detected.model_validate(detected).char_spans:
                if normalise(text := context[start : last + 1]) in golds:
                    return [Span(text=text, answer_start=start)]
        return []


class Detected(_Fields):
    """An entry of MRQA's `detected_answers`: the spans at which an answer occurs."""

    char_spans: Annotated[list[tuple[int, int]], _as_tuples("start", "end")]


class Plain(Question):
    """A row with one question and its context."""

    context: Text
    title: Any = None
    subset: Any = None

    def records(self) -> Iterator[Record]:
        # Only SQuAD's and MRQA's rows on the hub give these columns a meaning.
        in_squad = any(answer.answer_start is not None for answer in self.answers) or not self.answers
        article = str(self.title or "") if in_squad and "answers" in self.model_fields_set else ""
        yield self.record(self.context, article, str(self.subset or "") if self.detected_answers else "")


class Passage(_Fields):
    """A context with its questions, as SQuAD's and MRQA's files have it."""

    context: Text
    qas: Sequence[Question]

    def records(self, article: str = "") -> Iterator[Record]:
        return (question.record(self.context, article) for question in self.qas)


class Article(_Fields):
    """An article of SQuAD's files, with its passages."""

    title: str = ""
    paragraphs: Sequence[Passage]

    def records(self) -> Iterator[Record]:
        return (record for passage in self.paragraphs for record in passage.records(self.title))


class Hotpot(Question):
    """A HotpotQA question, with its paragraphs and supporting facts."""

    answer: Text
    context: Annotated[list[tuple[str, list[str]]], _as_tuples("title", "sentences")]
    supporting_facts: Annotated[list[tuple[str, int]], _as_tuples("title", "sent_id")]

    def records(self) -> Iterator[Record]:
        facts = set(self.supporting_facts)
        paragraphs = tuple(
            Paragraph(title, tuple(lines), frozenset(i for i in range(len(lines)) if (title, i) in facts))
            for title, lines in self.context
        )
        support = sorted("".join(paragraph.sentences) for paragraph in paragraphs if paragraph.supporting)
        yield replace(self.record(" ".join(support)), paragraphs=paragraphs)

    def _is_published(self) -> bool:
        return bool(PUBLISHED_ID.fullmatch(self.id or ""))


def _layout_of(row: Row) -> type[Plain | Article | Passage | Hotpot]:
    """Return a row's layout, by its shape as well as its names, which a plain record may have too."""
    if not row.get("question"):
        for name, layout in (("qas", Passage), ("paragraphs", Article)):
            if isinstance(row.get(name), list):
                return layout
    return Hotpot if "supporting_facts" in row and isinstance(row.get("context"), list | dict) else Plain


def renaming(named: ColumnsConfig) -> dict[str, str]:
    """Return the plain record's name for each column that the user has named."""
    usual = {"id": "id", "input": "question", "context": "context", "answer": "answer"}
    given = {field: name for field, name in named.given.items() if field in usual}
    return {name: usual[field] for field, name in given.items() if name not in (NO_COLUMN, "answers")}


def to_records(
    rows: Iterable[tuple[str, Any]], origin: str, named: ColumnsConfig | None = None
) -> list[Sample]:
    """Return the records of `rows`, by the columns that are `named`. One without an id gets its number."""
    renamed, has_answers = renaming(named or ColumnsConfig()), False

    def parse(place: str, row: Row) -> Iterator[Record]:
        nonlocal has_answers
        row = {**row, **{usual: row[name] for name, usual in renamed.items() if name in row}}
        layout = _layout_of(row)
        has_answers |= layout is not Plain or not row.keys().isdisjoint(
            ("answer", "answers", "is_impossible")
        )
        for record in layout.model_validate(row).records():
            check_texts(*record.texts)
            yield record

    records = parse_records(rows, origin, parse)
    if not has_answers:
        raise InputError(f"{origin} has no 'answer' or 'answers' column, so it has nothing to judge by.")
    return numbered(records)
