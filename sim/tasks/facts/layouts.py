"""The records of a file of corrections: plain ones, and those of QAEdit, CounterFact and DyKnow."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from random import Random
from typing import Any

from sim.config.data import DataConfig
from sim.core.samples import Sample
from sim.data.answers import PRINTED_LIST, as_rows, is_placeholder, list_in_cell
from sim.data.logs.times import Clock
from sim.data.rows import Record, Rows, check_texts, parse_records, record_of

DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Correction(Sample):
    """A question with the answers that are right from its `time` on, and the questions that test it."""

    rephrased: tuple[str, ...] = ()
    unrelated: tuple[str, ...] = ()
    related: tuple[str, ...] = ()
    """Other questions about its subject."""


def column_names(data: DataConfig) -> dict[str, str]:
    """Return the column that holds each field of a plain record which `data.columns` can name."""
    given = {"question": data.columns.input} | data.columns.model_dump(include={"answer", "id", "time"})
    return {field: name or field for field, name in given.items()}


def read_corrections(rows: Rows, origin: str, data: DataConfig) -> list[Correction]:
    """Return the corrections in one file or dataset, whatever its layout."""
    listed = list(rows)
    names = column_names(data)

    def all_times() -> Iterator[Any]:
        records = (record_of(row) for _, row in listed if isinstance(row, dict))
        return filter(None, (_filled(record).get(names["time"]) for record in records))

    clock = Clock(data.day_first, all_times)

    def parse(place: str, record: Record) -> Iterator[tuple[Correction, Record]]:
        record = _filled(record)
        for correction in _corrections_in(record, names, clock):
            check_texts(*correction.texts, *correction.rephrased, *correction.unrelated, *correction.related)
            yield correction, record

    parsed = parse_records(listed, origin, parse)
    corrections = [correction for correction, _ in parsed]
    edits = {index: record for index, (_, record) in enumerate(parsed) if "target_new" in record}
    for index, question in _related_questions(edits).items():
        corrections[index] = replace(corrections[index], related=(question,))
    return corrections


def _corrections_in(record: Record, names: Mapping[str, str], clock: Clock) -> Iterable[Correction]:
    if "target_new" in record:
        return [_counterfact(record)]
    if "prompt" in record and "target" in record and names["question"] not in record:
        return _qaedit(record)
    if all(isinstance(value, dict) for value in record.values()):
        return _dyknow(record)
    return [_plain(record, names, clock)]


def _filled(record: Record) -> Record:
    """Return the cells that are not blank."""
    return {name: cell for name, cell in record.items() if cell is not None and str(cell).strip()}


def _texts(record: Record, column: str, needed: bool = False) -> tuple[str, ...]:
    """Return the text in a cell, or the list of them."""
    cell = record.get(column, [])
    if isinstance(cell, str) and PRINTED_LIST.fullmatch(cell.strip()):
        cell = list_in_cell(cell)
    entries = cell if isinstance(cell, list) else [cell]
    if any(isinstance(entry, dict | list) for entry in entries):
        raise ValueError(f"its '{column}' is not a text or a list of texts")
    texts = tuple(filter(None, (str(entry).strip() for entry in entries if entry is not None)))
    if needed and not texts:
        raise ValueError(f"it has no '{column}'")
    return texts


def _text(record: Record, column: str) -> str:
    cell = record.get(column)
    if isinstance(cell, dict | list | None):
        raise ValueError(f"it has no '{column}'" if cell is None else f"its '{column}' is not a text")
    return str(cell).strip()


def _plain(record: Record, names: Mapping[str, str], clock: Clock) -> Correction:
    time = record.get(names["time"])
    if re.fullmatch(r"(19|20)\d\d", str(time).strip()):  # In a log, a number counts seconds.
        time = f"{str(time).strip()}-01-01"
    question = _text(record, names["question"])
    answers = _texts(record, names["answer"], needed=True)
    if placeholder := next(filter(is_placeholder, answers), None):
        raise ValueError(f"its '{names['answer']}' is {placeholder!r}, which is no answer")
    return Correction(
        question,
        answers=answers,
        id=str(record.get(names["id"], "")).strip(),
        time=None if time is None else clock.seconds(time),
        rephrased=_texts(record, "rephrased"),
        unrelated=_texts(record, "unrelated"),
        related=_texts(record, "related"),
    )


def _qaedit(record: Record) -> list[Correction]:
    """Return a record's fact, and its last unrelated question as a fact for tuning.

    The published sample has just the 1,000 facts that a test takes.
    """
    others = as_rows(record.get("locality", []))
    if not (isinstance(others, list) and all(isinstance(other, dict) for other in others)):
        raise ValueError("its 'locality' is not a list of objects")
    fact = Correction(
        _text(record, "prompt"),
        answers=(_text(record, "target").removesuffix(" *"),),
        id=str(record.get("id", "")),
        rephrased=_texts(record, "rephrase"),
        unrelated=tuple(_text(other, "loc") for other in others),
    )
    answers = _texts(others[-1], "loc_ans") if len(others) > 1 else ()
    if not answers:
        return [fact]
    return [fact, Correction(_text(others[-1], "loc"), answers=answers, split="validation")]


def _counterfact(record: Record) -> Correction:
    return Correction(
        _text(record, "prompt"),
        answers=(_text(record, "target_new"),),
        id=str(record.get("case_id", "")),
        rephrased=_texts(record, "rephrase_prompt"),
        unrelated=_texts(record, "locality_prompt"),
    )


def _related_questions(edits: Mapping[int, Record]) -> dict[int, str]:
    """Put each CounterFact subject into another edit's template, which shares no true answer with its own."""
    subjects = {index: str(edit["subject"]) for index, edit in edits.items() if "subject" in edit}
    templates = {
        index: _text(edits[index], "prompt").partition(subject)[::2] for index, subject in subjects.items()
    }
    truths = defaultdict(set)
    for index, template in templates.items():
        truths[template].add(str(edits[index].get("ground_truth")))
    others = {
        template: [other for other in templates.values() if truths[other].isdisjoint(truths[template])]
        for template in truths
    }
    return {
        index: subjects[index].join(Random(f"{subjects[index]}/{template}").choice(others[template]))
        for index, template in templates.items()
        if others[template]
    }


def _dyknow(node: Any) -> Iterator[Correction]:
    """Yield a correction for each day on which an answer begins. Answers that have not ended stay right."""
    if not isinstance(node, dict):
        raise ValueError("it has no 'question'")
    if not isinstance(node.get("questions"), dict):
        for child in node.values():
            yield from _dyknow(child)
        return
    question, *rephrased = _texts({"questions": list(node["questions"].values())}, "questions", needed=True)
    terms = sorted(map(_term, _texts(node, "answers", needed=True)), reverse=True)
    for day in sorted({start for start, _, _ in terms}):
        answers = (answer for start, end, answer in terms if start == day or start < day < end)
        yield Correction(question, "", tuple(dict.fromkeys(answers)), time=day, rephrased=tuple(rephrased))


def _term(entry: str) -> tuple[float, float, str]:
    """Return the start, end and name in `Name |S: +start |E: +end`. With no start, it lasts a day."""
    days = {  # A month or a day can be 00.
        mark: datetime(int(year), int(month) or 1, int(day) or 1, tzinfo=UTC).timestamp()
        for mark, year, month, day in re.findall(r"\|([SE]): \+(\d{4})-(\d\d)-(\d\d)", entry)
    }
    if not days:
        raise ValueError(f"the answer {entry!r:.60} has no date")
    end = days.get("E", math.inf)
    return days.get("S", end - DAY), end, entry.partition("|")[0].strip()
