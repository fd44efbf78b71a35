"""Reading a task's files and datasets into samples."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Protocol

from sim.config.data import ROLES, HubSource
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Sample, numbered
from sim.data.answers import as_written, is_placeholder
from sim.data.files import readers_for
from sim.data.hub import commit_of
from sim.data.logs.labelled import data_for
from sim.data.logs.parser import TaskRecords
from sim.data.logs.reader import LoggedQueries, logged_queries
from sim.data.rows import Columns, Rows, check_texts, parse_records
from sim.data.sources import (
    Corpus,
    DefaultSources,
    Source,
    columns_of,
    fingerprint,
    listed_sources,
    origin_of,
    rows_of,
    source_name,
)


class Reader(Protocol):
    """The part of a task that data is read with. `Task` describes the members."""

    name: ClassVar[str]
    abstains: ClassVar[bool]
    parses_logs: ClassVar[bool]
    data_roles: ClassVar[Sequence[str]]
    default_sources: ClassVar[DefaultSources]
    config: Config
    options: Any

    def table_columns(self) -> Columns: ...

    def parse(self, record: Mapping[str, Any]) -> Sample: ...

    def read(self, rows: Rows, origin: str) -> Sequence[Sample]: ...


def sources_of(task: Reader) -> list[tuple[str, Source]]:
    """Return each of the task's roles with each of its sources."""
    config = task.config
    if unread := [role for role in ROLES if role not in task.data_roles and getattr(config.data, role)]:
        read = ", ".join(f"data.{role}" for role in task.data_roles)
        raise InputError(f"task={task.name} has no use for data.{unread[0]}. It reads {read}.")
    return list(listed_sources(config.data, task.data_roles, task.default_sources, not config.stream.log))


def read_corpus(task: Reader, read: Callable[[str, Source], Sequence[Sample]] | None = None) -> Corpus:
    """Return the samples of every source. `read`, given a role too, takes the place of `read_source`."""
    corpus: Corpus = {role: {} for role in task.data_roles}
    for role, source in sources_of(task):
        domains = defaultdict(list)
        name = source_name(source)
        for sample in read(role, source) if read else read_source(task, source):
            domains[sample.source or name].append(sample)
        for domain, members in domains.items():
            while domain in corpus[role] and not _are_other_splits(corpus[role][domain], members):
                domain += "'"
            corpus[role].setdefault(domain, []).extend(members)
    return corpus


def read_source(task: Reader, source: Source) -> Sequence[Sample]:
    """Return the samples of a file or a hub dataset, by the columns that are named for it."""
    config = task.config
    if task.parses_logs and columns_of(source):
        raise InputError(
            f"task={task.name} reads its own columns, so none can be named for {origin_of(source)}."
        )
    if not task.parses_logs:
        task = copy(task)
        task.config = config.model_copy(update={"data": data_for(source, config)})
    return task.read(rows_of(source, readers_for(task.table_columns())), origin_of(source))


def dataset_commits(task: Reader) -> dict[str, str | None]:
    """Return the commit of each of the task's datasets on the hub, by its name and split."""
    listed = listed_sources(task.config.data, task.data_roles, task.default_sources, needs_first=False)
    return {source_name(source): commit_of(source) for _, source in listed if isinstance(source, HubSource)}


def read_log(task: Reader) -> LoggedQueries:
    """Return the queries of `stream.log`, if any."""
    if not task.parses_logs:
        return logged_queries(task.config)
    records = TaskRecords(task.table_columns(), partial(_parse, task, is_log=True))
    return logged_queries(task.config, records, (type(task), digest(task.options)))


def fingerprints(corpus: Corpus) -> dict[str, dict[str, str]]:
    """Return a hash of each source's samples, by role."""
    return {
        role: {name: fingerprint(samples) for name, samples in by_name.items()}
        for role, by_name in corpus.items()
    }


def parse_rows(task: Reader, rows: Rows, origin: str) -> list[Sample]:
    """Return a sample for each row that is not blank, by the task's `parse`."""
    return numbered(parse_records(rows, origin, lambda place, record: [_parse(task, record)]))


def _are_other_splits(first: Sequence[Sample], second: Sequence[Sample]) -> bool:
    """Tell whether two sources of one name are different published splits, and so one dataset."""
    one, other = ({sample.split for sample in samples} for samples in (first, second))
    return None not in one | other and one.isdisjoint(other)


def _parse(task: Reader, record: Mapping[str, Any], is_log: bool = False) -> Sample:
    # In any format, a task gets a cell as it would from a CSV file, and a missing one as an empty one.
    cells = dict.fromkeys(task.table_columns().required, "") | {
        name: "" if cell is None else as_written(str(cell)) if isinstance(cell, str | int | float) else cell
        for name, cell in record.items()
    }
    try:
        sample = task.parse(cells)
    except KeyError as error:
        raise ValueError(f"{error} is missing") from error
    if isinstance(sample.answers, str) or not all(isinstance(text, str) for text in sample.answers):
        raise ValueError(f"the answers must be a tuple of texts, and are {sample.answers!r:.60}")
    if not isinstance(sample.question, str) or not sample.question.strip():
        raise ValueError("its input is empty, or is not text")
    given = [text for text in sample.answers if text.strip()]
    answers = tuple(text for text in given if not is_placeholder(text, sample.context))
    if not (answers or is_log or (task.abstains and not given)):
        raise ValueError("it has no answer")
    check_texts(*sample.texts)
    judged = sample.judged and bool(answers or not is_log or sample.kind == "unanswerable")
    return replace(sample, answers=answers, id=sample.id or str(cells.get("id", "")), judged=judged)
