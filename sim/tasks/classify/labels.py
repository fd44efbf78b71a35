"""A classifier's labels: how they are spelt, and when two spellings are one label."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.scorers.normalise import normalise, normalise_label

NUMBERED = re.compile(r"(?:LABEL_)?(\d+)")
"""A class of a model that was trained on numbers. transformers puts `LABEL_` before them."""
INTEGER = re.compile(r"(-?(?:0|[1-9]\d{0,8}))(?:\.0)?")
"""pandas writes 1.0 for 1 in a column that has a gap."""
WITHHELD = ("-1", "-1.0", "-100", "-100.0")
"""The indices by which datasets and torch say that a row has no label."""


@lru_cache(2**17)
def label_key(label: str, abstention: str) -> str:
    """Return a text that is equal for all spellings of one label."""
    return "" if normalise(label) == normalise(abstention) else normalise_label(label)


def spellings(known: Sequence[str], sources: Sequence[Sequence[Sample]]) -> dict[str, str | None]:
    """Return the spelling of each normalised label, or None for one that stands for no label.

    Args:
        known: The model's labels, in the order of its head. Their spelling wins over the commonest one.
        sources: The samples of each file. If all labels of one are numbers, they index `known`.
    """
    counts = Counter(label.strip() for samples in sources for sample in samples for label in sample.answers)
    spelt: dict[str, str | None] = {
        normalise_label(label): label for label, _ in reversed(counts.most_common())
    }
    numbers = {found[1]: label for label in known if (found := NUMBERED.fullmatch(label))}
    if _are_indices(known, sources):
        numbers = {str(row): label for row, label in enumerate(known)} | numbers
        spelt |= dict.fromkeys(WITHHELD)
    spelt |= {number + ending: label for number, label in numbers.items() for ending in ("", ".0")}
    return spelt | {normalise_label(label): label for label in known}


def _are_indices(known: Sequence[str], sources: Sequence[Sequence[Sample]]) -> bool:
    """Tell whether the data counts the model's classes from 0, or raise if it counts them otherwise."""
    if not known or any(map(INTEGER.fullmatch, known)):
        return False
    numbers: set[int] = set()
    for samples in sources:
        labels = {label.strip() for sample in samples for label in sample.answers}
        matches = [INTEGER.fullmatch(label) for label in labels]
        if all(matches):
            numbers |= {int(found[1]) for found in matches if found}
    in_names = {int(found[1]) for label in known if (found := NUMBERED.fullmatch(label))}
    if numbers <= in_names or numbers <= set(range(len(known))):
        return bool(numbers)
    if len(known) in (len(numbers), max(numbers) - min(numbers) + 1):  # Such as 1 to 5, or −1 and 1.
        classes = ", ".join(f"{row} is {label}" for row, label in enumerate(known))
        raise InputError(
            f"The data's labels are {', '.join(map(str, sorted(numbers))):.200}, and the model counts its "
            f"classes otherwise: {classes:.300}. Write the labels by those numbers or by those names."
        )
    return True
