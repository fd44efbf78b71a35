"""A classifier's labels: their spelling, and their rows in its head."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from sim.core.samples import Sample
from sim.scorers.normalise import normalise, normalise_label

NO_ROW = -1
"""The target of a label that has no row in the head yet."""
NUMBERED = re.compile(r"(?:LABEL_)?(\d+)")
"""A class of a model that was trained on numbers. transformers puts `LABEL_` before them."""


class Labels:
    """The labels of a head's first rows, however they are spelt. The abstention may be one of them."""

    def __init__(self, names: Sequence[str], abstention: str) -> None:
        self.names, self.abstention = names, abstention
        self._rows = {self._key(name): row for row, name in enumerate(names)}

    def row(self, answers: Sequence[str]) -> int:
        """Return the row of the first right answer or, with none, of the abstention."""
        return self._rows.get(self._key(self._label(answers)), NO_ROW)

    def extended(self, answers: Iterable[Sequence[str]]) -> list[str]:
        """Return the names, and after them those that these samples' right answers add."""
        new = sorted({self._label(each) for each in answers if self.row(each) == NO_ROW})
        return [*self.names, *{self._key(label): label for label in new}.values()]

    def _label(self, answers: Sequence[str]) -> str:
        return answers[0].strip() if answers else self.abstention

    def _key(self, label: str) -> str:
        return _key(label, self.abstention)


@lru_cache(2**17)
def _key(label: str, abstention: str) -> str:
    return "" if normalise(label) == normalise(abstention) else normalise_label(label)


def spellings(known: Sequence[str], samples: Iterable[Sample]) -> dict[str, str]:
    """Return the spelling of each normalised label: the model's own, or else the commonest."""
    counts = Counter(label.strip() for sample in samples for label in sample.answers)
    in_data = {normalise_label(label): label for label, _ in reversed(counts.most_common())}
    numbers = {found[1]: label for label in known if (found := NUMBERED.fullmatch(label))}
    # pandas writes 1.0 for 1 in a column that has a gap.
    by_number = {number + ending: label for number, label in numbers.items() for ending in ("", ".0")}
    return in_data | by_number | {normalise_label(label): label for label in known}
