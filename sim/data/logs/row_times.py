"""Which cells give a row its time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

from sim.config.data import DataConfig
from sim.data.logs.cells import is_empty
from sim.data.logs.columns import cells_of_turns
from sim.data.logs.names import LIKE_A_NUMBER, LIKE_A_TIME
from sim.data.logs.times import COMPACT, EPOCH, Clock, is_moment, time_of_day
from sim.data.logs.unread import QuestionError, UnreadColumn, UnreadColumns, setting
from sim.data.rows import Record

LONGEST_LATENCY = 10_000
FIRST_EPOCH = 1e9
"""The seconds from 1970 to September 2001. A smaller number is a count or a duration."""
RECENT = (1.4e9, 2.2e9)
"""The seconds from 1970 to 2014 and to 2039. Numbers between them look like times under any name."""


class RowTimes:
    """The times of one log's rows."""

    def __init__(self, data: DataConfig, records: Callable[[], Iterable[Record]]) -> None:
        """`records` is called only if one row alone has two readings."""
        self._day_first, self._is_named, self._records = data.day_first, bool(data.columns.time), records
        self._clocks: dict[str | None, Clock] = {}
        self._ascending: dict[str, bool] = {}

    def seconds(self, record: Record, column: str) -> float | None:
        """Return the time in a record's `column`, with the date beside it if that is a time of day."""
        value, dates = _time_in(record, column), column.replace("time", "date")
        if dates != column and not is_empty(day := record.get(dates)):
            if is_empty(value):
                return self._clock(dates).seconds(day)
            if hour := time_of_day(value, may_be_digits=not self._is_named):
                return self._clock(dates).seconds(day, hour)
            if not self._is_named and self._clock(column).seconds(value) < FIRST_EPOCH:
                raise ValueError(
                    f"'{column}' is {value}, which is neither a moment nor a time of day on its '{dates}'. "
                    f"Say which orders the rows, with {setting('time', dates)} or {setting('time', column)}"
                )
        if is_empty(value):
            return None
        seconds = self._clock(column).seconds(value)
        may_be_duration = 0 < seconds < LONGEST_LATENCY and seconds % 1 and not self._is_named
        if may_be_duration and not self._is_ascending(column):
            raise ValueError(
                f"'{column}' is {value}, which could be a moment or a duration. Say which with "
                f"{setting('time', column)} or data.columns.time=none"
            )
        return seconds

    def check_unread(self, unread: UnreadColumns) -> None:
        """In a log without times, raise a `QuestionError` if a column of moments would reorder its rows."""
        columns = [] if self._is_named else list(filter(_holds_moments, unread))
        if columns and not any(self._is_ascending(column.name) for column in columns):
            raise QuestionError(
                f"{columns[0].place}: the log's '{columns[0].name}' looks like times, and the rows are not "
                f"in their order. To sort by it, set {setting('time', columns[0].name)}. To keep the order "
                "of the file, set data.columns.time=none."
            )

    def _clock(self, column: str) -> Clock:
        if column not in self._clocks:
            self._clocks[column] = Clock(self._day_first, lambda: self._values(column))
        return self._clocks[column]

    def _values(self, column: str) -> Iterator[Any]:
        return (value for record in self._records() if not is_empty(value := _time_in(record, column)))

    def _is_ascending(self, column: str) -> bool:
        if column not in self._ascending:
            times = map(self._clock(column).seconds, self._values(column))
            try:
                self._ascending[column] = all(earlier <= later for earlier, later in pairwise(times))
            except ValueError:
                self._ascending[column] = False
        return self._ascending[column]


def _time_in(record: Record, column: str) -> Any:
    """Return the cell of a record's time. Among the turns of a chat, that is the last that has one."""
    if column in record:
        return record[column]
    return next((value for value in reversed(cells_of_turns(record, column)) if not is_empty(value)), None)


def _holds_moments(column: UnreadColumn) -> bool:
    if not all(map(EPOCH.fullmatch, column.values)) or all(map(COMPACT.fullmatch, column.values)):
        return all(map(is_moment, column.values))
    numbers = list(map(float, column.values))
    if LIKE_A_TIME.search(column.name):
        return min(numbers) >= FIRST_EPOCH
    are_recent = any(all(RECENT[0] <= number / unit <= RECENT[1] for number in numbers) for unit in (1, 1000))
    return are_recent and not LIKE_A_NUMBER.search(column.name)
