"""A row's layouts: SQuAD's, MRQA's and HotpotQA's, official or the hub's, and the plain record."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from sim.core.errors import InputError
from sim.core.samples import KINDS, Sample
from sim.data.files import column_name
from sim.scorers.normalise import normalise
from sim.tasks.qa.records import Paragraph, Record
from sim.tasks.reading import check_texts, numbered

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
PRINTED_LIST = re.compile(r"""\[\s*\]|(?:\[\s*(?:np\.str_\()?|\(|\{['"]text['"]: )['"[].*[])}]""", re.DOTALL)
PRINTED_NUMBERS = re.compile(r"\[[-\d\s.,]*\d[\s.]*\]")
NULLS = ("NULL", "null", "\\N", "NaN", "nan", "#N/A")
"""How databases and spreadsheets export a missing value."""
ID_TYPES = (str, int, float)
PUBLISHED_ID = re.compile("[0-9a-f]{24}")
"""The form of the ids of SQuAD and HotpotQA."""


def _as_rows(value: Any) -> Any:
    """Turn an object of lists, which is how the hub stores a list of objects, back into that list."""
    if isinstance(value, dict) and all(isinstance(column, list) for column in value.values()):
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value


def _as_tuples(*names: str) -> BeforeValidator:
    def convert(value: Any) -> Any:
        return [tuple(map(row.get, names)) for row in _as_rows(value)] if isinstance(value, dict) else value

    return BeforeValidator(convert)


def _list_in_cell(cell: str) -> Any:
    """Parse a list as JSON, pandas or NumPy writes it into a cell. Other text is one answer."""
    cell = cell.strip()
    if cell.startswith("(") and PRINTED_LIST.fullmatch(cell):
        cell = f"[{cell[1:-1]}]"
    if not cell.startswith(("[", "{")):
        return [cell]
    with suppress(ValueError):
        return json.loads(cell, parse_int=str, parse_float=str)
    if re.fullmatch(r"\[(?:[\s,]|np\.str_\(\))*\]", QUOTED.sub("", cell)):
        with suppress(SyntaxError):
            return [ast.literal_eval(quoted) for quoted in QUOTED.findall(cell)]
    raise ValueError(
        'it is not a list such as ["one", "two"]; one answer that looks like a list goes inside another'
    )


def _is_printed_list(cell: Any, context: Any) -> bool:
    if not isinstance(cell, str) or (cell := cell.strip()) in str(context):
        return False
    if PRINTED_NUMBERS.fullmatch(cell):
        raise ValueError(
            f"the answer {cell:.40} could be one answer or several. Put it in an `answers` column, "
            'as ["[1, 2]"] for one or [1, 2] for several'
        )
    return bool(PRINTED_LIST.fullmatch(cell)) and not cell.startswith("[[")


Text = Annotated[str, Field(pattern=r"\S")]
LoggedContext = Annotated[str, BeforeValidator(lambda cell: "" if cell is None else cell)]
"""The type of a context in a log, whose query is served even if it came without one."""


class Layout(BaseModel):
    """The base of all row layouts, which takes numbers as text."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class Answer(Layout):
    """An answer's text, and where it starts in the context if that is known."""

    text: str
    answer_start: int | None = None


class Question(Layout):
    """A question with its answers, in the columns that all layouts share."""

    id: str | None = Field(None, validation_alias=AliasChoices("qid", "id", "_id"))
    question: Text
    answers: list[Answer] = []
    answer: str | None = None
    detected_answers: Any = None
    is_impossible: Any = None
    lists_no_answer: bool = False
    """Whether it has SQuAD's empty list of answers, which an empty cell or a null is not."""

    @model_validator(mode="before")
    @classmethod
    def _drop_foreign_ids(cls, row: Any) -> Any:
        """Ignore a column that only shares its name with a dataset's id, such as MongoDB's `_id`."""
        if not isinstance(row, dict):
            return row
        return {
            name: cell for name, cell in row.items() if name not in ("_id", "qid") or type(cell) in ID_TYPES
        }

    @field_validator("detected_answers")
    @classmethod
    def _keep_only_spans(cls, cell: Any) -> Any:
        first = cell[0] if isinstance(cell, list) and cell else cell
        return cell if isinstance(first, dict) and "char_spans" in first else None

    @model_validator(mode="before")
    @classmethod
    def _open_lists(cls, row: Any) -> Any:
        """Take a list under `answer` as one under `answers`, unless it is a quote from the context."""
        if not isinstance(row, dict):
            return row
        answer, answers = row.get("answer"), row.get("answers")
        is_list = isinstance(answer, list | dict) or _is_printed_list(answer, row.get("context"))
        if is_list and answers in (None, ""):
            row = row | {"answer": None, "answers": (answers := answer)}
        with suppress(ValueError):  # The field's own validator reports it.
            answers = _list_in_cell(answers) if isinstance(answers, str) else answers
            return row | {"lists_no_answer": _as_rows(answers) == []}
        return row

    @field_validator("answers", mode="before")
    @classmethod
    def _as_answers(cls, value: Any) -> Any:
        value = _as_rows(_list_in_cell(value) if isinstance(value, str) else value)
        listed = value if isinstance(value, list) else [value]
        return [
            entry if isinstance(entry, dict) else {"text": entry} for entry in listed if entry is not None
        ]

    def record(self, context: str, article: str = "", domain: str = "") -> Record:
        """Return the record of this question on `context`."""
        answers = [
            answer for answer in [*self.answers, Answer(text=self.answer or "")] if answer.text.strip()
        ]
        answers = self._detected(context, answers) + answers
        texts = tuple(dict.fromkeys(answer.text.strip() for answer in answers))
        start = answers[0].answer_start if answers else None
        name, question = (self.id or "").strip(), self.question.strip()
        has_none = self.lists_no_answer if self.is_impossible in (None, "") else self._is_impossible()
        judged = bool(texts) or has_none
        scorer = "squad" if self._is_published() else None
        origin: dict[str, Any] = {"id": name, "source": domain, "article": article}
        return Record(question, context, texts, answer_start=start, judged=judged, scorer=scorer, **origin)

    def _is_impossible(self) -> bool:
        return str(self.is_impossible).strip().lower() in ("true", "1", "1.0", "yes")

    def _is_published(self) -> bool:
        """Tell a row of MRQA or SQuAD from a user's own, which may borrow SQuAD's layout."""
        has_span = any(answer.answer_start is not None for answer in self.answers)
        return bool(self.detected_answers or (has_span and PUBLISHED_ID.fullmatch(self.id or "")))

    def _detected(self, context: str, answers: list[Answer]) -> list[Answer]:
        """Return MRQA's answer as the context spells it, since its listed ones are lower-case aliases."""
        golds = {normalise(answer.text) for answer in answers}
        for detected in _as_rows(self.detected_answers or []):
            for start, last in Detected.model_validate(detected).char_spans:
                if normalise(text := context[start : last + 1]) in golds:
                    return [Answer(text=text, answer_start=start)]
        return []


class Detected(Layout):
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


class Passage(Layout):
    """A context with its questions, as SQuAD's and MRQA's files have it."""

    context: Text
    qas: Sequence[Question]

    def records(self, article: str = "") -> Iterator[Record]:
        return (question.record(self.context, article) for question in self.qas)


class Article(Layout):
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


class LoggedQuestion(Question):
    """A query of a user's log, in any layout."""

    id: str | None = Field(None, validation_alias=AliasChoices("id", "qid", "_id"))
    kind: Any = None

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, cell: Any) -> str | None:
        kind = "" if cell is None else str(cell).strip().lower()
        if kind and kind not in KINDS:
            raise ValueError(f"{cell!r:.40} is none of {', '.join(KINDS)}; rename the column to ignore it")
        return kind or None

    def record(self, context: str, article: str = "", domain: str = "") -> Record:
        record = super().record(context)
        is_null = len(record.answers) == 1 and record.answers[0] in NULLS
        if is_null and not re.search(rf"(?<!\w){re.escape(record.answers[0])}(?!\w)", context):
            record = replace(record, answers=(), judged=self._is_impossible())
        judged = record.judged or self.kind == "unanswerable"
        return replace(record, kind=self.kind, judged=judged, scorer=None)


class Logged(LoggedQuestion, Plain):
    """A plain row of a log."""

    context: LoggedContext


class NestedQuestion(LoggedQuestion):
    """A log's question in a layout that nests questions or paragraphs."""

    is_impossible: Any = False
    """Whether it has no answer. An empty list does not say so: that is how this layout leaves one blank."""


class LoggedPassage(Passage):
    """A passage of a log."""

    context: LoggedContext
    qas: Sequence[NestedQuestion]


class LoggedArticle(Article):
    """An article of a log."""

    paragraphs: Sequence[LoggedPassage]


class LoggedHotpot(NestedQuestion, Hotpot):
    """A log's row in HotpotQA's layout, whose answer may be missing."""

    answer: str | None = None  # type: ignore[assignment]


AnyLayout = type[Plain | Article | Passage | Hotpot]
IN_A_LOG: dict[AnyLayout, AnyLayout] = {
    Plain: Logged,
    Passage: LoggedPassage,
    Article: LoggedArticle,
    Hotpot: LoggedHotpot,
}


def _layout_of(row: dict[str, Any]) -> AnyLayout:
    """Return a row's layout, by its shape as well as its names, which a plain record may have too."""
    if not row.get("question"):
        for name, layout in (("qas", Passage), ("paragraphs", Article)):
            if isinstance(row.get(name), list):
                return layout
    return Hotpot if "supporting_facts" in row and isinstance(row.get("context"), list | dict) else Plain


def to_records(rows: Iterable[tuple[str, Any]], origin: str, is_log: bool = False) -> list[Sample]:
    """Return the records of `rows`. One without an id gets its number."""
    records: list[Record] = []
    labelled = False
    bare = ""  # The place of the first row that has only a question.
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{origin}, {place}: expected an object with a question and a context.")
        row = {column_name(name): value for name, value in row.items()}
        if all(value in (None, "") for value in row.values()):
            continue
        layout = _layout_of(row)
        labelled = labelled or layout is not Plain or bool({"answer", "answers", "is_impossible"} & set(row))
        try:
            found = list((IN_A_LOG[layout] if is_log else layout).model_validate(row).records())
            for each in found:
                check_texts(each)
        except ValidationError as error:
            name = f" (id {row['id']})" if row.get("id") else ""
            raise InputError(f"{origin}, {place}{name}: {_explain(error)}.") from error
        except RecursionError as error:
            raise InputError(f"{origin}, {place}: a cell is nested too deeply.") from error
        except ValueError as error:
            raise InputError(f"{origin}, {place}: {error}.") from error
        if not bare and any(_lacks_id_and_context(each) and not (each.judged or each.kind) for each in found):
            bare = place
        records += found
    if not records:
        raise InputError(f"{origin} holds no records.")
    if not labelled:
        raise InputError(f"{origin} has no 'answer' or 'answers' column, so it has nothing to judge by.")
    # Where no real query lacks both, such a row is more likely a title or a total.
    if bare and not any(each.judged and _lacks_id_and_context(each) for each in records):
        raise InputError(
            f"{origin}, {bare}: it has only a question. If it is a query, give it an id; if not, delete it."
        )
    return numbered(records)


def _lacks_id_and_context(record: Record) -> bool:
    return not (record.id or record.context.strip())


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"]))
    if not field:
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return f"'{field}' is missing"
    if problem["type"] == "string_pattern_mismatch" or problem["input"] is None:
        return f"'{field}' is empty"
    return (
        f"'{field}' cannot be used: {problem['msg'].removeprefix('Value error, ').replace('Input', 'it', 1)}"
    )
