"""A log on disk: one file, a folder or a glob, with any later feedback."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cluster.errors import TrainingError
from cluster.plugins import blaming
from sim.config.data import NO_COLUMN, DataConfig
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.files import SERVER_LOG, server_folder
from sim.core.samples import Sample, numbered
from sim.core.wording import counted
from sim.data.files import Readers, read_rows, readers_for, suffix_of
from sim.data.logs.columns import ColumnMap
from sim.data.logs.events import event_rows, is_event_log
from sim.data.logs.later_feedback import FeedbackFile, table_columns
from sim.data.logs.layouts import Layouts
from sim.data.logs.parser import Entry, RowParser, TaskRecords
from sim.data.logs.times import time_order
from sim.data.logs.unread import QuestionError
from sim.data.rows import Columns, Rows, UnusableRowError, row_error

SUFFIXES = tuple(readers_for(Columns(["any"])))
PLACES_IN_A_WARNING = 3
CUT_OFF = "Not learned from, because its reply is cut off"
NOTHING_TO_JUDGE_BY = (
    "has no right answer, correction or thumb, so it has nothing to judge by. Name the column of right "
    "answers with data.columns.answer=NAME or that of thumbs with data.columns.rating=NAME, or give "
    "stream.feedback=FILE"
)
Refuse = Callable[[InputError], None]


class Log:
    """A user's log. It holds no rows: `entries` reads them as they are needed.

    Args:
        path: A file, a folder, a glob or a server's folder.
        data: The settings that say how it is read.
        later: The file of later feedback, if there is one.
        task: A task's own way to read a record, in place of the layouts.
    """

    def __init__(
        self, path: str, data: DataConfig, later: str | None = None, task: TaskRecords | None = None
    ) -> None:
        self.path = path
        self._data = data
        self._task = task
        self.layouts = Layouts(data)
        self.skipped: dict[str, list[str]] = defaultdict(list)
        """The places of what has been left out, by reason."""
        self.names: list[str] = []
        """The columns that its rows have, once `entries` has ended."""
        self.notes: list[str] = []
        """Sentences on feedback that it holds and that is not learned from, once `entries` has ended."""
        self.awaits_feedback = False
        """Whether to read it as if it had later feedback, so that no reply is taken for an example."""
        self.findings: list[str] = []
        """Sentences on what the random part of a review sheet shows, once `entries` has ended."""
        self.feedback_files = self._files(later) if later else []
        server = server_folder(path)
        files = self._files(str(server / SERVER_LOG) if server else path)
        self.files = [file for file in files if file not in self.feedback_files]
        self.feedback_files += filter(is_event_log, self.files)
        self._columns = task.columns if task else self.layouts.table_columns()

    def entries(self, refuse: Refuse | None = None) -> Iterator[tuple[str, Entry]]:
        """Yield each query with its place, in the order of the files.

        A bad row's error is raised, or else passed to `refuse`. A row without a time gets the last one's.
        """
        try:
            with blaming(self.layouts.classes):
                yield from self._entries(refuse or _raise)
        except TrainingError as error:
            raise InputError(f"Cannot read {self.path}: {error}") from error

    def warnings(self) -> Iterator[str]:
        """Yield a sentence on what `entries` has left out, for each reason."""
        for reason, places in self.skipped.items():
            more = ", which `evolvesim inspect` lists" if len(places) > PLACES_IN_A_WARNING else ""
            yield f"Skipped, because {reason}: {_some(places)}{more}."
        yield from self.notes

    def _entries(self, refuse: Refuse) -> Iterator[tuple[str, Entry]]:
        later = self._later_feedback(refuse)
        parser = RowParser(
            self._data,
            partial(self._all_rows, self.files, self._columns, "query"),
            self._task,
            later.only_corrects if self.feedback_files or self.awaits_feedback else None,
        )
        column_maps = set[ColumnMap]()
        time = None
        cut_off = []
        for place, entry in _refusing_totals(self._joined(parser, later, refuse)):
            column_maps.add(entry.columns)
            if entry.sample.time is None and time is not None:
                entry = entry._replace(sample=replace(entry.sample, time=time))
            if entry.feedback.is_cut and not entry.has_feedback:
                cut_off.append(place)
            time = entry.sample.time
            yield place, entry
        self.names = parser.shapes.names
        self.notes = [*parser.unread.warnings(self._data.columns), *later.unread.warnings(self._data.columns)]
        scales = [parser.ratings, *later.ratings.values()]
        self.notes += dict.fromkeys(note for ratings in scales for note in ratings.notes())
        self.findings = list(later.audit.findings())
        if parser.placeholders:
            counts = (f"{text!r} in {counted(rows, 'row')}" for text, rows in parser.placeholders.items())
            self.notes.append(f"Taken for no answer: {', '.join(counts):.300}.")
        if cut_off:
            self.notes.append(f"{CUT_OFF}: {_some(cut_off)}.")
        if column_maps or refuse is _raise:
            self._check_columns(column_maps, later)
        try:
            parser.check_unread()
        except QuestionError as question:
            refuse(question)
        for place in later.unjoined():
            self.skipped["no query of the log has its id"].append(place)

    def _later_feedback(self, refuse: Refuse) -> FeedbackFile:
        files, columns = self.feedback_files, table_columns(self._data)
        later = FeedbackFile(self._data, partial(self._all_rows, files, columns, "feedback"))
        for place, row in self._placed_rows(files, columns, "feedback"):
            try:
                later.add(place, row)
            except UnusableRowError as reason:
                self.skipped[str(reason)].append(place)
            except (ValueError, RecursionError) as cause:
                refuse(row_error(place, row, cause))
        return later

    def _joined(self, parser: RowParser, later: FeedbackFile, refuse: Refuse) -> Iterator[tuple[str, Entry]]:
        for place, row in self._placed_rows(self.files, self._columns, "query"):
            record = row
            try:
                for layout, record in self.layouts.records(row):
                    try:
                        for entry in parser.entries(place, layout, record):
                            yield place, later.join(entry)
                    except UnusableRowError as reason:  # The row's other records still count.
                        self.skipped[str(reason)].append(place)
            except UnusableRowError as reason:
                self.skipped[str(reason)].append(place)
            except (ValueError, RecursionError) as cause:
                refuse(row_error(place, record, cause))

    def _placed_rows(self, files: list[Path], columns: Columns, kind: str) -> Rows:
        for file in files:
            name = str(file)
            for line, row in self._rows(file, readers_for(columns, partial(self._skip, name)), kind):
                yield f"{name}, {line}", row

    def _all_rows(self, files: list[Path], columns: Columns, kind: str) -> Iterator[Any]:
        """Yield the rows again, for a look ahead."""
        return (row for file in files for _, row in self._rows(file, readers_for(columns), kind))

    def _rows(self, file: Path, readers: Readers, kind: str) -> Rows:
        """Return a file's rows or, if a deployment wrote it, its events of this kind."""
        return event_rows(file, kind) if is_event_log(file) else read_rows(file, readers, self._data.encoding)

    def _skip(self, file: str, place: str, reason: str) -> None:
        self.skipped[reason].append(f"{file}, {place}")

    def _check_columns(self, column_maps: set[ColumnMap], later: FeedbackFile) -> None:
        if not column_maps:
            raise InputError(" ".join([f"{self.path} holds no records.", *self.warnings()]))
        fields = {field for columns in column_maps for field in columns.columns}
        for field, name in self._data.columns.given.items():
            if name != NO_COLUMN and field not in fields and name not in later.columns.get(field, ()):
                raise InputError(
                    f"data.columns.{field}={name}, and {self.path} has no such column. If it is that of "
                    f"another file, list that one as {{file: PATH, columns: {{{field}: {name}}}}}."
                )
        if later.needs_ids and "id" not in fields:
            raise InputError(
                f"stream.feedback joins by id, and {self.path} has no id. Name it with data.columns.id=NAME."
            )
        others = (set(later.columns["id"]) & set(self.names)) - {columns.id for columns in column_maps}
        if others and later.needs_ids:
            name = others.pop()
            raise InputError(f"stream.feedback names its queries by '{name}'. Set data.columns.id={name}.")

    def _files(self, source: str) -> list[Path]:
        """Return the file of this name, or the data files in a folder or under a glob, in a natural order."""
        if Path(source).is_file() or not (Path(source).is_dir() or glob.has_magic(source)):
            return [Path(source)]
        pattern = f"{glob.escape(source)}/**" if Path(source).is_dir() else source
        names = sorted(glob.glob(pattern, recursive=True), key=_natural_order)  # noqa: PTH207
        # Excel, Spark and their like keep files of their own beside the data.
        files = [
            file for file in map(Path, names) if file.is_file() and not file.name.startswith(("~$", "_"))
        ]
        if others := [str(file) for file in files if suffix_of(file) not in SUFFIXES]:
            self.skipped["it is no data file"] += others
        if len(others) == len(files):
            raise InputError(f"{source} has no file that ends in one of {', '.join(SUFFIXES)}.")
        return [file for file in files if suffix_of(file) in SUFFIXES]


@dataclass(frozen=True)
class LoggedQueries:
    """A log's queries in the order of their times, and how they were read."""

    samples: Sequence[Sample] = ()
    layouts: Sequence[ColumnMap] = ()
    warnings: Sequence[str] = ()
    findings: Sequence[str] = ()


_last: dict[object, LoggedQueries] = {}


def logged_queries(
    config: Config, task: TaskRecords | None = None, task_key: Hashable = None
) -> LoggedQueries:
    """Return all queries of `stream.log`. Each run of a comparison asks, so the last log is kept.

    Args:
        config: A config, which may have no log.
        task: A task's own way to read a record, in place of the layouts.
        task_key: Equal for the tasks that read alike.
    """
    stream, data = config.stream, config.data
    if not stream.log:
        return LoggedQueries()
    log = Log(stream.log, data, stream.feedback, task)
    files = [file for file in (*log.files, *log.feedback_files) if file.exists()]
    stamps = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    settings = (
        stream.log,
        stream.feedback,
        data.columns,
        data.rating_scale,
        data.day_first,
        data.encoding,
        *log.layouts.classes,
    )
    key = (task_key, stamps, settings)
    if key not in _last:
        _last.clear()
        _last[key] = _read_whole(log, can_judge=task is not None)
    return _last[key]


def _read_whole(log: Log, can_judge: bool) -> LoggedQueries:
    samples, layouts = [], dict[ColumnMap, None]()
    for _, entry in log.entries():
        samples.append(entry.sample)
        layouts[entry.columns] = None
        can_judge = can_judge or entry.has_feedback or bool(entry.columns.answer)
    if not can_judge:
        raise InputError(" ".join([f"{log.path} {NOTHING_TO_JUDGE_BY}.", *log.warnings()]))
    samples = numbered(samples)
    ordered = [samples[index] for index in time_order([sample.time for sample in samples])]
    return LoggedQueries(ordered, list(layouts), list(log.warnings()), log.findings)


def _refusing_totals(entries: Iterator[tuple[str, Entry]]) -> Iterator[tuple[str, Entry]]:
    """Pass entries on. Where every real query has more than its input, a row with only that is no query."""
    first_bare = ""
    may_be_bare = False
    has_more = False
    for place, entry in entries:
        sample = entry.sample
        if sample.id or sample.context.strip():
            has_more = True
        elif entry.has_feedback or entry.feedback.reply or sample.kind or sample.time is not None:
            may_be_bare = True
        else:
            first_bare = first_bare or place
        yield place, entry
    if first_bare and has_more and not may_be_bare:
        raise InputError(
            f"{first_bare}: it has only a question. If it is a query, give it an id; if not, delete it."
        )


def _raise(error: InputError) -> None:
    raise error


def _some(places: list[str]) -> str:
    more = len(places) - PLACES_IN_A_WARNING
    return "; ".join(places[:PLACES_IN_A_WARNING]) + (f"; and {more:,} more" if more > 0 else "")


def _natural_order(name: str) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
