"""The calibration pool as a strategy gets it: the examples, and where each question comes from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from strategies.example import Example


@dataclass(frozen=True)
class Origin:
    """What a bound on forgetting must know about a calibration question."""

    topic: str
    """Its article, or else its group. Questions on one topic tend to be lost together."""
    is_upstream: bool = True
    """Whether it tests old skills, and not a new kind of question."""


class CalibrationPool(list[Example]):
    """The answerable calibration examples.

    Args:
        examples: The items of the list.
        checks: Every question on which a version can forget, with its origin. Those are the examples, and
            the upstream questions whose right answer is to abstain.
    """

    def __init__(self, examples: Iterable[Example], checks: Iterable[tuple[Example, Origin]]) -> None:
        super().__init__(examples)
        self.checks = list(checks)


def checks_of(calibration: Sequence[Example]) -> Sequence[tuple[Example, Origin]]:
    """Return a pool's `checks`. The examples of a plain list count as unrelated upstream questions."""
    if isinstance(calibration, CalibrationPool):
        return calibration.checks
    return [(row, Origin(topic=str(number))) for number, row in enumerate(calibration)]
