"""Which corrections a live classifier takes as labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from sim.scorers.normalise import normalise_label

LONGEST_LABEL = 200
LEAST_LIKENESS = 0.8
"""The share of matching characters from which a text is taken for a typo: one wrong letter in five."""


@dataclass(frozen=True)
class LabelRules:
    """The labels that a server may teach without asking its operator, and the room for more."""

    in_model: Mapping[str, str]
    """The live version's labels, under each normalised way to write them."""
    approved: Sequence[str]
    """The labels that feedback has added. An update may have yet to learn them."""
    in_data: Mapping[str, str]
    """The labels of the operator's own data, and the abstention, likewise."""
    most: int
    """The rows of the head."""

    def spelling(self, text: str) -> str | None:
        """Return the known label that `text` is, or None."""
        return self._known().get(normalise_label(text))

    def near_match(self, text: str) -> str | None:
        """Return the known label that `text` is probably a typo of, or None. Another number is no typo."""
        labels = {
            _letters(label): label for label in self._known().values() if _digits(label) == _digits(text)
        }
        found = get_close_matches(_letters(text), labels, n=1, cutoff=LEAST_LIKENESS)
        return labels[found[0]] if found and found[0] else None

    def has_row(self, label: str) -> bool:
        """Tell whether a label has a row of the head, or has been promised one."""
        return normalise_label(label) in self.in_model.keys() | _spellings(self.approved).keys()

    @property
    def spare_rows(self) -> int:
        """How many more labels the head can take."""
        return self.most - len(_spellings([*self.in_model.values(), *self.approved]))

    def _known(self) -> dict[str, str]:
        return {**self.in_data, **_spellings(self.approved), **self.in_model}


def _spellings(labels: Iterable[str]) -> dict[str, str]:
    return {normalise_label(label): label for label in labels}


def _letters(label: str) -> str:
    return re.sub(r"[\W_]+", "", normalise_label(label))


def _digits(label: str) -> list[str]:
    return re.findall(r"\d", label)
