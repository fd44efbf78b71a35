"""Labelled data, which may have any layout of a log."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from sim.config.data import NO_COLUMN, ColumnsConfig, DataConfig
from sim.config.schema import Config
from sim.core.samples import Sample, numbered
from sim.data.files import readers_for
from sim.data.logs.columns import cell
from sim.data.logs.layouts import Layouts
from sim.data.logs.parser import RowParser
from sim.data.rows import Columns, Record, parse_records, record_of
from sim.data.sources import Source, columns_of, rows_of

SHARED_FIELDS = ("id", "input", "context", "answer")
"""The fields that labelled data has in common with a log."""
ROWS_TO_FIND_A_COLUMN = 100


def labelled_samples(
    rows: Sequence[tuple[str, Any]], origin: str, data: DataConfig, takes_prompts: bool = False
) -> list[Sample]:
    """Return the samples of a file or a dataset. A row without a right answer is refused.

    Args:
        rows: Its rows, each after its place.
        origin: Its name.
        data: The settings that say how it is read.
        takes_prompts: Whether a source whose `answer` column is `none` is one of prompts for f_0 to answer.
    """
    are_prompts = takes_prompts and data.columns.answer == NO_COLUMN
    # Its rows are shuffled, so their times do not matter.
    data = data.model_copy(update={"columns": data.columns.model_copy(update={"time": NO_COLUMN})})
    parser = RowParser(data, lambda: (row for _, row in rows))

    def parse(place: str, row: Record) -> Iterator[Sample]:
        for layout, record in parser.shapes.layouts.records(row):
            for entry in parser.entries(place, layout, record):
                if are_prompts:
                    yield Sample(
                        **entry.sample.query.asked, id=entry.sample.id, judged=False, is_agreement=True
                    )
                elif entry.sample.judged:
                    yield entry.sample
                elif entry.feedback.is_cut:
                    raise ValueError("its reply is cut off")
                else:
                    raise ValueError("it has no right answer. Name its column with data.columns.answer=NAME")

    samples = parse_records(rows, origin, parse)
    if not are_prompts:
        parser.check_unread()
    return numbered(samples)


def data_for(source: Source, config: Config) -> DataConfig:
    """Return the `data` section with the columns that are named for one source of labelled data.

    They are its own, or else `data.columns`. Those are the log's if there is one, and then count for the
    source only where it has a column of that name.
    """
    columns = columns_of(source)
    if not columns and config.stream.log:
        columns = _present_in(source, config.data)
    return config.data.model_copy(update={"columns": columns or config.data.columns})


def _present_in(source: Source, data: DataConfig) -> ColumnsConfig:
    wanted = {field: name for field, name in data.columns.given.items() if field in SHARED_FIELDS}
    if not wanted:
        return ColumnsConfig()
    usual = Layouts(DataConfig(layout=data.layout)).table_columns()
    named = Layouts(data).table_columns()
    header = Columns(one_of=[*usual.one_of, *named.one_of], others=usual.optional)
    found: dict[str, str] = {}
    for _, row in islice(rows_of(source, readers_for(header)), ROWS_TO_FIND_A_COLUMN):
        with suppress(ValueError):  # It is reported when the source is read.
            record = record_of(row)
            found |= {field: name for field, name in wanted.items() if name in record or cell(record, name)}
    return ColumnsConfig(**found)
