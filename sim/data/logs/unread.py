"""The columns that a layout does not read, and whether any of them could hold feedback or times."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sim.config.data import NO_COLUMN, ColumnsConfig
from sim.core.errors import InputError
from sim.data.answers import is_placeholder
from sim.data.logs import names
from sim.data.logs.cells import FLAG_WORDS, THUMBS, is_empty, thumb_word
from sim.data.logs.columns import ColumnMap
from sim.data.logs.envelopes import parsed
from sim.data.rows import column_name

MOST_COLUMNS = 1000
MOST_VALUES = 20
MOST_DEPTH = 6
"""Bounds on what is kept, since an object's keys may be ids, and a column's values may all differ."""
LONGEST_VALUE = 80


class QuestionError(InputError):
    """A column whose meaning only the user can say."""


@dataclass
class UnreadColumn:
    """A column that is not read, with the first of its distinct values."""

    name: str
    place: str
    rows: int = 0
    values: set[str] = field(default_factory=set)
    has_only_text: bool = True

    @property
    def is_like_corrections(self) -> bool:
        has_texts = any(thumb_word(value) not in THUMBS for value in self.values)
        return self._is_named(names.LIKE_A_CORRECTION) and (has_texts or bool(names.LABEL.search(self.name)))

    @property
    def is_like_ratings(self) -> bool:
        """Whether its name says so, or it has values such as `bad`."""
        words = [word for word in map(thumb_word, self.values) if word not in (*FLAG_WORDS, "-1")]
        has_verdicts = bool(words) and 2 * sum(THUMBS.get(word) is not None for word in words) >= len(words)
        return has_verdicts or self.is_named_a_rating

    @property
    def is_named_a_rating(self) -> bool:
        return self._is_named(names.LIKE_A_RATING)

    @property
    def is_like_comments(self) -> bool:
        return self._is_named(names.LIKE_A_COMMENT) and not names.NO_FEEDBACK.fullmatch(self.name)

    @property
    def is_a_flag(self) -> bool:
        """Whether it says only yes or no, under a name that does not explain that."""
        is_flag = all(thumb_word(value) in THUMBS for value in self.values)
        return is_flag and not names.NO_FEEDBACK.fullmatch(self.name)

    def could_be_feedback(self, rows: int) -> bool:
        """Tell whether anything speaks for that, or nothing against it, in a log of this many rows."""
        if self.is_like_ratings or self.is_like_corrections or self.is_like_comments or self.is_a_flag:
            return True
        if any(
            hint.search(self.name)
            for hint in (names.LIKE_A_RATING, names.LIKE_A_CORRECTION, names.LIKE_TROUBLE)
        ):
            return True
        is_constant_text = self.has_only_text and len(self.values) == 1 and self.rows >= rows
        return not (is_constant_text or names.NO_FEEDBACK.fullmatch(self.name))

    def could_rate(self, answer: str) -> bool:
        """Tell whether it could hold verdicts on the column `answer`, which is taken for right answers."""
        if answer == "answer":  # That is as often a model's as a person's.
            return self.is_like_ratings or self.is_a_flag
        # A sheet of labels may also have a text's sentiment, and flags such as `urgent`.
        is_check = self.is_a_flag and (answer in self.name or bool(names.LIKE_A_CHECK.search(self.name)))
        return is_check or (self.is_like_ratings and not names.LIKE_A_SENTIMENT.search(self.name))

    def _is_named(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(self.name)) and not names.ABOUT_A_COLUMN.search(self.name)


class UnreadColumns:
    """What a log holds beside the columns that are read. An object's keys count as columns, at any depth."""

    def __init__(self) -> None:
        self._columns: dict[str, UnreadColumn] = {}
        self._empty: dict[str, UnreadColumn] = {}
        self._rows = 0

    def __iter__(self) -> Iterator[UnreadColumn]:
        return iter(self._columns.values())

    def add(self, place: str, cells: Mapping[str, Any], read: ColumnMap | None = None) -> None:
        """Take in a row's `cells`, but for any within them that are `read`."""
        self._rows += 1
        for name, value in cells.items():
            self._add(place, name, value, read or (), depth=0)

    def check_examples(self) -> None:
        """Raise a `QuestionError` if a column could be feedback on replies that were taken as right."""
        suspects = self._find(lambda column: column.could_be_feedback(self._rows))
        # Even an empty column of ratings shows that the replies are a deployment's, and no examples.
        suspects += [
            column
            for column in self._empty.values()
            if column.is_named_a_rating and column.name not in self._columns
        ]
        if suspects:
            suspects.sort(key=lambda column: not column.is_like_ratings)
            name, others = suspects[0].name, ", ".join(f"'{column.name}'" for column in suspects[1:])
            raise QuestionError(
                f"{suspects[0].place}: the log's '{name}' could be a rating or other feedback on its replies"
                f"{f', and so could {others:.300}' if others else ''}. Name such a column, as in "
                f"{setting('rating', name)} or {setting('answer', name)}. If there is none, set "
                "data.columns.rating=none, and every reply counts as right."
            )

    def check_answers(self, answer: str) -> None:
        """Raise a `QuestionError` if a column could rate the `answer` column, which then holds replies."""
        for column in self._find(lambda column: column.could_rate(answer))[:1]:
            raise QuestionError(
                f"{column.place}: '{answer}' could be the right answer, or the logged reply that "
                f"'{column.name}' is about. Say which with {setting('answer', answer)}, or with "
                f"{setting('reply', answer)} {setting('rating', column.name)}."
            )

    def check_corrections(self, answer: str | None) -> None:
        """Raise a `QuestionError` if a column looks like corrections. `answer` is the one that was read."""
        for column in self._find(lambda column: column.is_like_corrections)[:1]:
            about_replies = f", with {setting('reply', answer)} if it corrects '{answer}'" if answer else ""
            raise QuestionError(
                f"{column.place}: the log's '{column.name}' looks like corrections. To learn from them, set "
                f"{setting('answer', column.name)}{about_replies}. To leave them out, set "
                f"{setting('answer', answer or 'none')}."
            )

    def warnings(self, named: ColumnsConfig) -> Iterator[str]:
        """Yield a sentence on each kind of feedback that columns seem to hold, unless `named` declines it."""
        kinds: dict[str, list[str]] = {}
        for column in self:
            if column.is_like_corrections and named.answer != NO_COLUMN:
                kinds.setdefault("corrections, which data.columns.answer=NAME reads", []).append(column.name)
            elif column.is_like_comments and named.comment != NO_COLUMN:
                kinds.setdefault("comments, which data.columns.comment=NAME reads", []).append(column.name)
            elif column.is_named_a_rating and named.rating != NO_COLUMN:
                kinds.setdefault("ratings, which data.columns.rating=NAME reads", []).append(column.name)
        for kind, columns in kinds.items():
            yield f"Not read: {', '.join(map(repr, columns)):.300}. That looks like {kind}."

    def _find(self, is_wanted: Callable[[UnreadColumn], bool]) -> list[UnreadColumn]:
        return list(filter(is_wanted, self))

    def _add(self, place: str, name: str, value: Any, read: Collection[str | None], depth: int) -> None:
        column = self._columns.get(name)
        if column and len(column.values) >= MOST_VALUES and not isinstance(value, dict | list):
            return
        if is_empty(value):
            if name not in self._empty and len(self._empty) < MOST_COLUMNS:
                self._empty[name] = UnreadColumn(name, place)
            return
        value = parsed(value)
        if isinstance(value, dict | list) and (depth < MOST_DEPTH or not value):
            entries = value.items() if isinstance(value, dict) else ((None, entry) for entry in value)
            for key, inner in entries:
                path = name if key is None else f"{name}.{column_name(str(key))}"
                if key is None or path not in read:
                    self._add(place, path, inner, read, depth + 1)
            return
        text = str(value).strip()[:LONGEST_VALUE]
        if column and text in column.values:
            column.rows += 1
            return
        if is_placeholder(text) or text.lower() == "none":
            return
        if not column:
            if len(self._columns) >= MOST_COLUMNS and not names.LIKE_A_RATING.search(name):
                return
            column = self._columns[name] = UnreadColumn(name, place)
        column.rows += 1
        column.values.add(text)
        column.has_only_text &= not text.lstrip("-").replace(".", "", 1).isdecimal()


def setting(field: str, column: str) -> str:
    """Return the setting that names a column, as it is typed in a shell."""
    return f"data.columns.{field}={shlex.quote(column)}"
