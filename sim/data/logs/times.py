"""The times in a log: which cells give a row its time, and how they are read."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from dateutil import parser

from sim.config.data import DataConfig
from sim.data.logs.cells import is_empty
from sim.data.logs.columns import cells_of_turns
from sim.data.logs.names import LIKE_A_NUMBER, LIKE_A_TIME
from sim.data.logs.unread import QuestionError, UnreadColumn, UnreadColumns, setting
from sim.data.rows import Record

EPOCH = re.compile(r"\d+(?:\.\d*)?(?:[eE]\+?\d\d?)?")
COMPACT = re.compile(r"20\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?")
NAMED_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+]\d)| \([^()]*\)$")
"""What JavaScript puts around an offset. dateutil would turn the sign of `GMT+0200` round."""
SHORT_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
"""A date of three numbers that does not begin with a whole year."""
YEAR = re.compile(r"(?<![\d:.+])\d{4}(?![\d:])|\d\d?-[A-Za-z]{3}-\d\d")
TIME_OF_DAY = re.compile(r"\d\d?(?::\d\d[^/]*|\s*[AaPp][Mm])")
COMPACT_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])([0-5]\d)([0-5]\d)?")
SERIAL_DAYS, SERIAL_OF_1970 = range(36_526, 73_051), 25_569
"""The numbers that a spreadsheet gives to the days of this century, and to the first of 1970."""
FIRST_YEAR = 1900
LAST_SECOND = 1e11
"""A larger number counts thousandths, millionths or billionths of a second."""
DAYS_IN_A_YEAR = 366
LONGEST_LATENCY = 10_000
FIRST_EPOCH = 1e9
"""The seconds from 1970 to September 2001. A smaller number is a count or a duration."""
RECENT = (1.4e9, 2.2e9)
"""The seconds from 1970 to 2014 and to 2039. Numbers between them look like times under any name."""

Order = Literal["dmy", "mdy", "ymd"]
"""The order of a short date's day, month and year."""


class Clock:
    """A reader of one log's times. One without a time zone is taken as UTC."""

    def __init__(self, day_first: bool | None, all_times: Callable[[], Iterable[Any]]) -> None:
        """`all_times` is called only if one time alone has two readings."""
        self._day_first, self._all_times = day_first, all_times

    def seconds(self, value: Any, time_of_day: str = "") -> float:
        """Return a time in seconds since 1970. With a `time_of_day`, only the date of `value` counts."""
        if time_of_day:
            return self.seconds(f"{datetime.fromtimestamp(self.seconds(value), UTC):%Y-%m-%d} {time_of_day}")
        if isinstance(value, str) and len(value) == 10 and value.isdecimal():  # The commonest number.
            return float(value)
        if not isinstance(value, date):
            if EPOCH.fullmatch(text := str(value).strip()) and not COMPACT.fullmatch(text):
                if int(min(float(text), LAST_SECOND)) in SERIAL_DAYS and self._counts_days:
                    return round((float(text) - SERIAL_OF_1970) * 86_400, 3)
                for seconds in (float(text) / 1000**power for power in range(4)):
                    if seconds < LAST_SECOND:
                        return seconds
            value = self._parse(text)
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        if moment.year < FIRST_YEAR:
            raise ValueError(f"its time is in the year {moment.year}. Correct it, or leave it empty")
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def _parse(self, text: str) -> datetime:
        with suppress(ValueError):
            if not text.isdecimal():  # It would take a digit for the separator before the hour.
                return datetime.fromisoformat(text)
        spelt, hint = text, ""
        if found := SHORT_DATE.match(text):
            if len(self._orders) > 1:
                raise ValueError(
                    f"the time {text!r:.40} could have its day or its month first. Set data.day_first=true, "
                    "or false if the month comes before the day"
                )
            if day := _date(found, self._orders[0]):
                spelt = day.isoformat() + text[found.end() :]
            else:
                hint = ", with the day and the month in the order of the other rows"
        if not hint and (YEAR.search(spelt) or COMPACT.fullmatch(spelt)) and len(spelt) < 100:
            # An unknown time zone only brings a warning, and would be dropped.
            with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings(action="error"):
                return parser.parse(NAMED_OFFSET.sub("", spelt), default=datetime(1970, 1, 1))
        raise ValueError(
            f"{text!r:.40} is no time such as 2026-03-01T14:30:00+01:00{hint}. "
            "To keep the rows in the order of the file, set data.columns.time=none"
        )

    @cached_property
    def _counts_days(self) -> bool:
        """Whether all numbers are a spreadsheet's days, and so no counter that passes through their range."""
        texts = filter(EPOCH.fullmatch, (str(value).strip() for value in self._all_times()))
        return all(SERIAL_DAYS.start <= float(text) < SERIAL_DAYS.stop for text in texts)

    @cached_property
    def _orders(self) -> Sequence[Order]:
        """The orders that the log's short dates could have, and that would read it differently."""
        matches = filter(None, (SHORT_DATE.match(str(value).strip()) for value in self._all_times()))
        dates = list({found[0]: found for found in matches}.values())
        allowed: dict[bool | None, list[Order]] = {
            True: ["dmy"],
            False: ["mdy", "ymd"],
            None: ["dmy", "mdy", "ymd"],
        }
        orders = allowed[self._day_first]
        for found in dates:  # A date that fits no order is reported in its own turn.
            orders = [order for order in orders if _date(found, order)] or orders
        days = {
            order: [day.toordinal() for found in dates if (day := _date(found, order))] for order in orders
        }
        if len(orders) == 1 or not all(days.values()):
            return orders[:1]
        if "ymd" in orders:  # A day that is taken for the year spreads a few weeks over decades.
            spans = {order: max(days[order]) - min(days[order]) for order in orders}
            orders = [order for order in orders if spans[order] <= 2 * min(spans.values()) + DAYS_IN_A_YEAR]
        if self._day_first is False or ("ymd" in orders and _ranks(days["ymd"]) == _ranks(days[orders[0]])):
            orders = [order for order in orders if order != "ymd"] or orders
        if orders == ["dmy", "mdy"]:
            # Dots nearly always follow the day, but not in a file that is in order only the other way.
            has_day_first = dates[0][2] == "." and (_is_ordered(days["dmy"]) or not _is_ordered(days["mdy"]))
            if has_day_first or days["dmy"] == days["mdy"]:
                return ["dmy"]
        return orders


class RowTimes:
    """The times of one log's rows."""

    def __init__(self, data: DataConfig, records: Callable[[], Iterable[Record]]) -> None:
        """`records` is called only if one row alone has two readings."""
        self._day_first = data.day_first
        self._is_named = bool(data.columns.time)
        self._records = records
        self._clocks: dict[str | None, Clock] = {}
        self._ascending: dict[str, bool] = {}

    def seconds(self, record: Record, column: str) -> float | None:
        """Return the time in a record's `column`, with the date beside it if that is a time of day."""
        value = _time_in(record, column)
        dates = column.replace("time", "date")
        if dates != column and not is_empty(day := record.get(dates)):
            if is_empty(value):
                return self._clock(dates).seconds(day)
            if hour := _time_of_day(value, may_be_digits=not self._is_named):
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


def _time_of_day(value: Any, may_be_digits: bool) -> str:
    """Return a value such as `14:30`, or if it `may_be_digits` `1430`, as a time of day. Otherwise, ''."""
    text = str(value).strip()
    if may_be_digits and (found := COMPACT_TIME_OF_DAY.fullmatch(text)):
        return f"{found[1]:0>2}:{found[2]}:{found[3] or '00'}"
    return text if TIME_OF_DAY.fullmatch(text) and not SHORT_DATE.search(text) else ""


def _is_moment(text: str) -> bool:
    """Tell whether a text is a written date, whichever number is its day."""
    if EPOCH.fullmatch(text) and not COMPACT.fullmatch(text):
        return False
    for day_first in (True, False):
        with suppress(ValueError):
            Clock(day_first, lambda: [text]).seconds(text)
            return True
    return False


def time_order(times: Any) -> Any:
    """Return the indices of a log's rows in the order of their `times`. Those with None or NaN come first.

    Rows of equal times keep their order, or its reverse if the times fall and never rise.
    """
    import numpy as np  # Checking a config without a log should not wait for it.

    seconds = np.asarray(times, dtype=float)
    steps = np.diff(seconds[~np.isnan(seconds)])
    rows = np.arange(len(seconds))
    if (steps < 0).any() and not (steps > 0).any():
        rows = rows[::-1]
    return rows[np.argsort(np.nan_to_num(seconds[rows], nan=-np.inf), kind="stable")]


def _time_in(record: Record, column: str) -> Any:
    """Return the cell of a record's time. Among the turns of a chat, that is the last that has one."""
    if column in record:
        return record[column]
    return next((value for value in reversed(cells_of_turns(record, column)) if not is_empty(value)), None)


def _holds_moments(column: UnreadColumn) -> bool:
    if not all(map(EPOCH.fullmatch, column.values)) or all(map(COMPACT.fullmatch, column.values)):
        return all(map(_is_moment, column.values))
    numbers = list(map(float, column.values))
    if LIKE_A_TIME.search(column.name):
        return min(numbers) >= FIRST_EPOCH
    are_recent = any(all(RECENT[0] <= number / unit <= RECENT[1] for number in numbers) for unit in (1, 1000))
    return are_recent and not LIKE_A_NUMBER.search(column.name)


def _date(found: re.Match[str], order: Order) -> date | None:
    numbers = dict(zip(order, (found[1], found[3], found[4]), strict=True))
    if len(numbers["y"]) < 2 or len(numbers["d"]) > 2:
        return None
    year = int(numbers["y"])
    if len(numbers["y"]) == 2:
        year += 1900 if year >= 70 else 2000
    with suppress(ValueError):
        return date(year, int(numbers["m"]), int(numbers["d"]))
    return None


def _ranks(days: Sequence[int]) -> list[int]:
    return sorted(range(len(days)), key=days.__getitem__)


def _is_ordered(days: Sequence[int]) -> bool:
    return list(days) in (sorted(days), sorted(days, reverse=True))
