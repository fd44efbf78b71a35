"""Reading labelled texts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from sim.config.data import DataConfig, HubSource
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.samples import Sample, Split, numbered
from sim.data.answers import is_placeholder
from sim.data.files import readers_for
from sim.data.logs.cells import answers_in
from sim.data.logs.columns import NAME_THE_INPUT, USUAL, cell
from sim.data.logs.envelopes import opened_request
from sim.data.logs.labelled import data_for, labelled_samples
from sim.data.logs.layouts import PLAIN, Layouts
from sim.data.logs.unread import UnreadColumns
from sim.data.rows import Record, check_texts, parse_records, record_of
from sim.data.sources import DefaultSources, Source, origin_of, rows_of, source_name
from sim.scorers.normalise import normalise_label
from sim.tasks.classify import clinc

SPLITS: dict[str, Split] = {**clinc.SPLITS, **dict.fromkeys(("validation", "valid", "dev"), "validation")}
INPUTS, LABELS = ("text", *USUAL["input"][0]), ("label", "category", "intent", "answer")
"""The usual names of the two columns. The first that a source has counts."""

CLINC_FILE = ["clinc150/data_oos_plus.json.gz"]
CLINC_ON_HUB = [HubSource(hub=clinc.ON_HUB, config="plus", split=split) for split in clinc.SPLITS.values()]
BANKING_FILES = ["banking77/train.csv.gz", "banking77/test.csv.gz"]
BANKING_ON_HUB = [HubSource(hub="legacy-datasets/banking77", split=split) for split in ("train", "test")]
DEFAULT_SOURCES = DefaultSources(
    {"upstream": CLINC_FILE, "evolving": CLINC_FILE, "ood": CLINC_FILE + BANKING_FILES},
    {"upstream": CLINC_ON_HUB, "evolving": CLINC_ON_HUB, "ood": CLINC_ON_HUB + BANKING_ON_HUB},
)


def read_source(
    config: Config, upstream_domains: Sequence[str] | None, role: str, source: Source
) -> list[Sample]:
    """Return the samples of a file or a hub dataset. Of CLINC150, a role gets only its own domains."""
    samples, is_clinc = _read(source, data_for(source, config))
    if is_clinc:
        return clinc.in_role(samples, role, upstream_domains)
    if role != "evolving" and not any(sample.answers for sample in samples):
        raise InputError(
            f"No record of {origin_of(source)} has a label. Texts out of scope go in data.evolving."
        )
    return samples


def _read(source: Source, data: DataConfig) -> tuple[list[Sample], bool]:
    """Return the samples of a file or a hub dataset, and whether that is CLINC150."""
    rows = list(rows_of(source, readers_for(Layouts(data).table_columns())))
    origin = origin_of(source)
    if len(rows) == 1 and clinc.is_whole_file(rows[0][1]):
        try:
            return clinc.samples_in(rows[0][1]), True
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{origin} has the layout of CLINC150, but cannot be read so: {error}."
            ) from error
    samples = numbered(_labelled_texts(rows, origin, data))
    dataset, split = _published_as(source)
    if origin == clinc.ON_HUB:
        return [clinc.from_hub(sample, split) for sample in samples], True
    return [replace(sample, source=dataset, split=split) for sample in samples], False


def _labelled_texts(rows: Sequence[tuple[str, Any]], origin: str, data: DataConfig) -> list[Sample]:
    """Return the samples of a table of texts and labels, or of examples in any other layout of a log."""
    named, records = data.columns, [record_of(row) for _, row in rows if isinstance(row, dict)]
    if not any(records):
        raise InputError(f"{origin} holds no records.")
    text = _column(records, [named.input] if named.input else INPUTS)
    label = _column(records, [named.answer] if named.answer else LABELS)
    first = next(filter(None, records))
    is_wrapped = isinstance(opened_request(cell(first, text)), list | dict)
    has_layout = Layouts(data).of(tuple(first)) is not PLAIN
    if is_wrapped or (has_layout and (data.layout or not (text and label))):
        return labelled_samples(rows, origin, data)
    if not text:
        raise InputError(f"{origin} has no column '{named.input or INPUTS[0]}'. {NAME_THE_INPUT}.")
    if not label:
        raise InputError(
            f"{origin} has no column '{named.answer or LABELS[0]}'. Name the column of labels with "
            "data.columns.answer=NAME."
        )
    unread = UnreadColumns()
    has_plus = any(cell(record, label) == "+" for record in records)

    def parse(place: str, record: Record) -> Iterator[Sample]:
        unread.add(place, {name: record[name] for name in record if name not in (text, label)})
        sample = _sample(record, text, label, named.id or "id")
        is_minus = has_plus and cell(record, label) == "-"  # Beside a plus, it is no placeholder.
        yield replace(sample, answers=("-",), judged=True) if is_minus else sample

    samples = parse_records(rows, origin, parse)
    if not named.answer:
        unread.check_corrections(label)
    return samples


def is_sorted_by_label(log: Sequence[Sample]) -> bool:
    """Tell whether a log without times has nearly each label's rows in one block, as no traffic would."""

    def is_in_blocks(labels: list[str]) -> bool:
        blocks = sum(1 for _ in groupby(labels))
        return 1 < blocks < 1.5 * len(set(labels)) and len(labels) >= 3 * blocks

    as_spelt = [sample.answers[0] for sample in log if sample.answers]
    is_sorted = is_in_blocks(as_spelt) or is_in_blocks(list(map(normalise_label, as_spelt)))
    return is_sorted and all(sample.time is None for sample in log)


def _column(records: Sequence[Record], names: Sequence[str]) -> str | None:
    def is_there(name: str) -> bool:
        return any(name in record or cell(record, name) is not None for record in records)

    return next(filter(is_there, names), None)


def _sample(record: Record, text: str, label: str, id: str) -> Sample:
    given = cell(record, text)
    identifier = cell(record, id)
    if not isinstance(given, str | int | float) or not str(given).strip():
        raise ValueError(f"its '{text}' is empty, or is not text")
    sample = Sample(
        str(given).strip(),
        answers=answers_in(cell(record, label), "label") or (),
        id="" if identifier is None else str(identifier).strip(),
        judged=not is_placeholder(str(cell(record, label)).strip()),  # Only an empty label is out of scope.
    )
    check_texts(sample.id, *sample.texts)
    return sample


def _published_as(source: Source) -> tuple[str, Split | None]:
    """Return a source's name and its split. A file such as `test.csv` is a split of its folder's dataset."""
    if isinstance(source, HubSource):
        dataset, split = source.hub, SPLITS.get(source.split)
    else:
        dataset = Path(origin_of(source)).parent.name
        split = SPLITS.get(source_name(source).lower())
    return dataset if split else source_name(source), split
