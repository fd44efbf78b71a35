"""A memory's entries, and the table by which a question finds its own."""

from collections.abc import Mapping
from functools import cached_property

from strategies.matching.subjects import Vocabulary
from strategies.state import Shared
from strategies.texts import folded

Entry = tuple[str, str, str | None]
"""A question, a hash of its context, and its answer, which is None for the abstention."""


class Entries(dict[int, Entry], Shared):
    """Entries by their numbers, which rise. Once made, they are never changed."""

    def plain(self) -> dict[int, Entry]:
        return dict(self)

    @property
    def next_number(self) -> int:
        return next(reversed(self), -1) + 1

    def find(self, question: str, context: str) -> int | None:
        """Return the entry of this very question, whatever its case and spacing, if there is one."""
        return self.by_context.get(context, {}).get(folded(question))

    def with_changes(self, changes: Mapping[int, Entry]) -> "Entries":
        """Return a copy with these entries. One that is there already keeps its question and its context."""
        changed = Entries(self)
        changed.update(changes)
        # Going through all entries again would make a long run's time quadratic.
        changed.by_context = self.by_context.copy()
        for context, numbers in Entries(changes).by_context.items():
            changed.by_context[context] = self.by_context.get(context, {}) | numbers
        return changed

    @cached_property
    def by_context(self) -> dict[str, dict[str, int]]:
        """For each context, the numbers of its entries by their folded questions."""
        table: dict[str, dict[str, int]] = {}
        for number, (question, context, _) in self.items():
            table.setdefault(context, {})[folded(question)] = number
        return table

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary({number: question for number, (question, _, _) in self.items()})
