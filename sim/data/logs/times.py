"""The times in a log."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

from dateutil import parser

EPOCH = re.compile(r"\d+(?:\.\d*)?(?:[eE]\+?\d\d?)?")
COMPACT = re.compile(r"20\d\d[01]\d[0-3]\d(?:\d{6})?")
NAMED_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+]\d)| \([^()]*\)$")
"""What JavaScript puts around an offset. dateutil would turn the sign of `GMT+0200` round."""
DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d{2,4}(?!\d)")
YEAR = re.compile(r"(?<![\d:.+])\d{4}(?![\d:])|\d\d?-[A-Za-z]{3}-\d\d")
SERIAL_DAYS, SERIAL_OF_1970 = range(36_526, 73_051), 25_569
"""The numbers that a spreadsheet gives to the days of this century, and to the first of 1970."""
FIRST_YEAR = 1900
LAST_SECOND = 1e11
"""A larger number counts thousandths, millionths or billionths of a second."""


class Clock:
    """A reader of one log's times. One without a time zone is taken as UTC."""

    def __init__(self, day_first: bool | None, all_times: Callable[[], Iterable[Any]]) -> None:
        """`all_times` is called only if one time alone has two readings."""
        self._given, self._all_times = day_first, all_times

    def seconds(self, value: Any) -> float:
        """Return a time in seconds since 1970."""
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
        found, day_first = DAY_AND_MONTH.match(text), False
        if found and found[1].lstrip("0") != found[3].lstrip("0"):
            if (order := True if found[2] == "." else self._day_first) is None:
                raise ValueError(
                    f"the time {text!r:.40} could have its day or its month first. "
                    "Set data.day_first=true or false"
                )
            day_first = order
        is_possible = not found or int(found[3 if day_first else 1]) <= 12
        if (found or YEAR.search(text) or COMPACT.fullmatch(text)) and is_possible and len(text) < 100:
            # An unknown time zone only brings a warning, and would be dropped.
            with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings(action="error"):
                return parser.parse(
                    NAMED_OFFSET.sub("", text), dayfirst=day_first, default=datetime(1970, 1, 1)
                )
        raise ValueError(
            f"{text!r:.40} is no time such as 2026-03-01T14:30:00+01:00"
            + ", with the day and the month in the order of the other rows" * (not is_possible)
            + ". To keep the rows in the order of the file, set data.columns.time=none"
        )

    @cached_property
    def _counts_days(self) -> bool:
        """Whether all numbers are a spreadsheet's days, and so no counter that passes through their range."""
        texts = filter(EPOCH.fullmatch, (str(value).strip() for value in self._all_times()))
        return all(SERIAL_DAYS.start <= float(text) < SERIAL_DAYS.stop for text in texts)

    @cached_property
    def _day_first(self) -> bool | None:
        if self._given is not None:
            return self._given
        for found in filter(None, (DAY_AND_MONTH.match(str(value).strip()) for value in self._all_times())):
            if max(int(found[1]), int(found[3])) > 12:
                return int(found[1]) > 12
        return None
