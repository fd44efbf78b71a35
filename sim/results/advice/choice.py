"""The rule by which test sets choose a strategy: the one that learned most, within a budget of forgetting."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeVar


class Candidate(Protocol):
    """What the rule needs to know of a strategy. `Effects` describes the three."""

    @property
    def gain(self) -> float: ...
    @property
    def lost(self) -> float: ...
    @property
    def has_learned(self) -> bool: ...


Row = TypeVar("Row", bound=Candidate)
Strength = Literal["clear", "narrow", "unproven"]


def eligible(rivals: Sequence[Row], budget: float) -> list[Row]:
    """Return the rivals that could be advised."""
    return [row for row in rivals if row.has_learned and row.lost <= budget]


def best(rivals: Sequence[Row], budget: float) -> Row:
    """Return the rival to advise or, if none is eligible, the one that came nearest."""
    within, learners = eligible(rivals, budget), [row for row in rivals if row.has_learned]
    if learners and not within:
        return min(learners, key=lambda row: row.lost)
    return max(within or rivals, key=lambda row: row.gain)


def strength(lead: float, margin: float) -> Strength:
    """Return how well a lead is shown, by the half width of its interval, which may be NaN."""
    # In docs/study.md, other streams reversed some narrow leads, and no clear one.
    return "clear" if lead > 2 * margin else "narrow" if lead > margin else "unproven"
