"""The layouts of logs: one class for each tool's export. Every module in this folder is searched for them."""

import pkgutil
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from sim.config.data import NO_COLUMN, DataConfig
from sim.core.errors import InputError
from sim.data.logs.columns import NAME_THE_INPUT, USUAL
from sim.data.logs.layouts.base import Layout
from sim.data.rows import Columns, Record, record_of
from strategies.loading import PluginError, find_plugin

PLAIN = Layout()


@cache
def built_in_layouts() -> list[Layout]:
    """Return a layout for each class in this folder that has a `title`, in the order of their precedence."""
    layouts = []
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        for member in vars(import_module(found.name)).values():
            is_layout = isinstance(member, type) and Layout in member.__mro__[1:]
            if is_layout and member.__module__ == found.name and "title" in vars(member):
                layouts.append(member())
    return sorted(layouts, key=lambda layout: layout.precedence)


class Layouts:
    """The layouts that rows may have: that of `data.layout`, then the built-in ones, then plain columns."""

    def __init__(self, data: DataConfig) -> None:
        self._named = data.columns
        try:
            self.classes = [find_plugin(data.layout, Layout, {})] if data.layout else []
            """The user's own class, if there is one."""
        except PluginError as error:
            raise InputError(str(error)) from error
        self._layouts = [*(layout() for layout in self.classes), *built_in_layouts()]
        self.of = lru_cache(1024)(self._recognise)
        """Gives the layout of a row, from the tuple of its columns."""

    def records(self, row: Any) -> Iterator[tuple[Layout, Record]]:
        """Yield each record in a row, after the row's layout."""
        if outer := record_of(row):
            layout = self.of(tuple(outer))
            for record in layout.records(outer):
                yield layout, record

    def later_feedback(self, row: Any) -> Record:
        """Return a row of later feedback under the usual names, whichever tool has exported it."""
        record = record_of(row)
        return next(filter(None, (layout.later_feedback(record) for layout in self._layouts)), record)

    def table_columns(self) -> Columns:
        """Return what tells the header of a table in any of the layouts."""
        inputs = self._names("input")
        if not self._named.input:
            inputs += [name for layout in self._layouts for name in layout.inputs]
        return Columns(
            optional=self._names("context", "answer", "rating"),
            one_of=list(dict.fromkeys(inputs)),
            others=self._names("id", "time", "rejected", "reply", "comment", "kind"),
            remedy=NAME_THE_INPUT,
        )

    def _names(self, *fields: str) -> list[str]:
        named = self._named.given
        given = [name for field, name in named.items() if field in fields and name != NO_COLUMN]
        usual = [name for field in fields if field not in named for group in USUAL[field] for name in group]
        return list(dict.fromkeys([*usual, *given, *(name.partition(".")[0] for name in given)]))

    def _recognise(self, names: tuple[str, ...]) -> Layout:
        named = self._named.input
        for layout in self._layouts:
            holds_input = any(f"{named}.".startswith(f"{column}.") for column in layout.inputs)
            if layout.recognises(names) and (holds_input or not named or not layout.inputs):
                return layout
        return PLAIN
