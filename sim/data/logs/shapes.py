"""How each record of a log is read, as far as the names of its columns and of the other rows' decide that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from sim.config.data import NO_COLUMN, DataConfig
from sim.data.logs.columns import USUAL, Candidates, ColumnMap, find_columns, names_in
from sim.data.logs.layouts import Layout, Layouts
from sim.data.logs.layouts.base import ChatLayout
from sim.data.logs.names import STOP_REASON, SYSTEM_PROMPT, matching
from sim.data.logs.unread import setting
from sim.data.rows import Columns, Record

UNSURE_ANSWERS = ("answer", "label", "category", "intent")
"""The names of right answers that a log may as well give to its model's replies."""
BESIDE_TASK_COLUMNS = ("id", "time", "reply", "rating", "comment")
"""The fields that are looked for beside the columns that a task reads by itself."""


class Shape(NamedTuple):
    """How the records are read that have one layout and one set of columns."""

    layout: Layout
    columns: ColumnMap
    system_prompts: Sequence[str]
    stop_reasons: Sequence[str]
    """The columns that may say that the reply was cut off."""
    unread: Sequence[str]

    @property
    def is_chat(self) -> bool:
        """Whether the input is a whole conversation, which may hold the replies too."""
        return self.columns.input in self.layout.chats


class Shapes:
    """The shapes of one log's records."""

    def __init__(self, data: DataConfig, rows: Callable[[], Iterable[Any]], taken: Columns | None) -> None:
        """`rows` gives the log's rows from its start, and `taken` the columns that a task reads by itself."""
        self.layouts = Layouts(data)
        self._named, self._rows = data.columns, rows
        self._taken = {*taken.required, *taken.optional} - {"id"} if taken else None
        self._shapes: dict[tuple[Layout, tuple[str, ...]], Shape] = {}

    def __iter__(self) -> Iterator[Shape]:
        """Yield those that have been met so far."""
        return iter(self._shapes.values())

    def of(self, layout: Layout, record: Record) -> Shape:
        """Return a record's shape, or raise a `ValueError` if two readings are possible."""
        names = names_in(record, layout.chats)
        shape = self._shapes.get((layout, names))
        if shape is None:
            columns = self._columns(layout, names)
            read = {*columns.columns.values(), *(self._taken or ())}
            free = [name for name in record if name not in read]
            prompts = matching(SYSTEM_PROMPT, free)
            if isinstance(layout, ChatLayout) or (columns.reply and not columns.context):
                prompts = list(
                    dict.fromkeys([*(name for name in layout.system_prompts if name in free), *prompts])
                )
            known = {*prompts, *layout.other_columns, "is_impossible"}
            shape = self._shapes[layout, names] = Shape(
                layout,
                columns,
                system_prompts=prompts,
                stop_reasons=matching(STOP_REASON, names),
                unread=[name for name in free if name not in known],
            )
        return shape

    def all_records(self) -> Iterator[tuple[Layout, Record]]:
        """Yield the whole log's records, for a look ahead. A bad row is reported once its own turn comes."""
        for row in self._rows():
            with suppress(ValueError):
                yield from self.layouts.records(row)

    @property
    def names(self) -> list[str]:
        """The columns of the records so far."""
        return list(dict.fromkeys(name for _, names in self._shapes for name in names))

    @cached_property
    def has_feedback(self) -> bool:
        """Whether any row of the log has a column of ratings or of corrections."""
        if {self._named.rating, self._named.answer} - {None, NO_COLUMN}:
            return True
        for layout, names in self._distinct_names():  # The first row usually settles it.
            with suppress(ValueError):
                columns = self._columns(layout, names)
                if columns.rating or (columns.answer and not columns.rejected):
                    return True
        return False

    @cached_property
    def _all_names(self) -> set[tuple[Layout, tuple[str, ...]]]:
        return set(self._distinct_names())

    def _distinct_names(self) -> Iterator[tuple[Layout, tuple[str, ...]]]:
        """Yield each set of columns in the whole log once, after its layout."""
        seen = set()
        for layout, record in self.all_records():
            found = layout, names_in(record, layout.chats)
            if found not in seen:
                seen.add(found)
                yield found

    def _columns(self, layout: Layout, names: Sequence[str]) -> ColumnMap:
        named = self._named
        names = [name for name in names if name not in (self._taken or ())]
        free = [name for name in names if name not in named.given.values()]
        if named.reply:
            has_reply = named.reply != NO_COLUMN
        else:
            has_reply = any(name in free for name in chain(layout.fields.get("reply", ()), *USUAL["reply"]))
        candidates: Candidates = {
            field: [*([name] for name in layout.fields.get(field, ())), *usual]
            for field, usual in layout.candidates(free, has_reply).items()
        }
        if self._taken is not None:
            candidates = {field: candidates[field] for field in BESIDE_TASK_COLUMNS}
        found = find_columns(names, named, candidates, lambda: (names for _, names in self._all_names))
        columns = ColumnMap(layout.title, **found)
        if not named.answer:
            _check_answer(layout, columns)
        return columns


def may_be_replies(layout: Layout, columns: ColumnMap) -> bool:
    """Tell whether the column of right answers could as well hold what a model replied."""
    has_replies = columns.reply or columns.input in (*layout.chats, "request")
    return _is_guessed(layout, columns) and not has_replies


def _is_guessed(layout: Layout, columns: ColumnMap) -> bool:
    return columns.answer in UNSURE_ANSWERS and columns.answer not in layout.fields.get("answer", ())


def _check_answer(layout: Layout, columns: ColumnMap) -> None:
    answer = columns.answer
    if answer is None or not _is_guessed(layout, columns):
        return
    if columns.rating and may_be_replies(layout, columns):
        raise ValueError(
            f"'{answer}' could be the right answer, or the logged reply that '{columns.rating}' is about. "
            f"Say which with {setting('answer', answer)} or {setting('reply', answer)}"
        )
    if answer == "category" and columns.reply and "predict" not in columns.reply:
        raise ValueError(
            f"'category' could be the right answer, or only the topic of '{columns.reply}'. "
            "Say which with data.columns.answer=category or data.columns.answer=none"
        )
