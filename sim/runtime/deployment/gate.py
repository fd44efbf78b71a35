"""The release gate. It asks calibration questions and recent corrections, and never a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from sim.config.schema import GateConfig
from sim.core.samples import Sample
from sim.runtime.deployment.marks import Marks

ALWAYS_ENOUGH = 200
DIVERGED = "training diverged"
CORRECTED = "recently corrected"
FEW_CORRECTIONS = 3
"""An update may always lose this many of the recent corrections, however few there are."""


def questions_needed(budget: float) -> int:
    """Return how many questions it takes for a fall of `budget` points to show in 95% of samples."""
    return min(ALWAYS_ENOUGH, ceil(300 / budget)) if budget else ALWAYS_ENOUGH  # The rule of three.


@dataclass(frozen=True)
class GateResult:
    """A candidate's result on the kind of question on which it came off worst, and its regressions."""

    accuracy: float | None
    """The candidate's accuracy in percent, or None if training diverged."""
    floor: float
    kind: str
    nfr: float | None = None
    """The percentage of all questions that f_0 got right and it gets wrong, if that has a limit."""
    nfr_limit: float | None = None

    @property
    def passed(self) -> bool:
        return self.accuracy is not None and round(self.accuracy - self.floor, 9) >= 0 and not self._regressed

    @property
    def margin(self) -> float:
        """The points by which it clears the nearer of its limits."""
        above_floor = (self.accuracy or 0) - self.floor
        return above_floor if self.nfr_limit is None else min(above_floor, self.nfr_limit - (self.nfr or 0))

    @property
    def _regressed(self) -> bool:
        return round((self.nfr or 0) - (self.nfr_limit or 0), 9) > 0

    def __str__(self) -> str:
        if self.accuracy is None:
            return DIVERGED
        if self._regressed:
            return (
                f"{self.nfr:.1f}% of the answers went from right to wrong, where gate.nfr={self.nfr_limit:g}"
            )
        return f"accuracy {self.accuracy:.1f} on {self.kind} questions, where it needs {self.floor:.1f}"


class Gate:
    """The check before a release.

    It holds each kind of question to the budget, so that a gain on one cannot hide a fall on another.

    Args:
        samples: The calibration questions of each kind.
        reference: The version that the limits are measured from.
        rules: The limits.
    """

    def __init__(self, samples: Mapping[str, Sequence[Sample]], reference: Marks, rules: GateConfig) -> None:
        self._samples, self._nfr_limit = samples, rules.nfr
        self._first = {kind: reference.right(samples[kind]) for kind in samples}
        self._budget = 100 if rules.budget is None else rules.budget
        floors = {kind: _percent(right) - self._budget for kind, right in self._first.items()}
        # A floor of 0 cannot be missed, so those questions need not be asked again.
        self._floors = {kind: floor for kind, floor in floors.items() if floor > 0} or floors

    def judge(self, candidate: Marks | None, parent: Marks, corrections: Sequence[Sample] = ()) -> GateResult:
        """Return the verdict on a version.

        Args:
            candidate: The version, or None for an update that diverged and made none.
            parent: The version that it was trained from.
            corrections: The latest corrections that the parent has learned.
        """
        if candidate is None:
            return next(GateResult(None, floor, kind) for kind, floor in self._floors.items())
        asked = self._floors if self._nfr_limit is None else self._samples
        right = {kind: candidate.right(self._samples[kind]) for kind in asked}
        flips = [
            was and not now for kind in asked for was, now in zip(self._first[kind], right[kind], strict=True)
        ]
        nfr = None if self._nfr_limit is None else _percent(flips)
        floors = dict(self._floors)
        # From the parent and not from when each was learned, or mistaken ones would block all updates.
        allowed = max(self._budget, 100 * FEW_CORRECTIONS / max(len(corrections), 1))
        if allowed < 100 and (floor := _percent(parent.right(corrections)) - allowed) > 0:
            floors[CORRECTED], right[CORRECTED] = floor, candidate.right(corrections)
        worst = min(floors, key=lambda kind: _percent(right[kind]) - floors[kind])
        return GateResult(_percent(right[worst]), floors[worst], worst, nfr, self._nfr_limit)


def _percent(flags: Sequence[bool]) -> float:
    return 100 * sum(flags) / len(flags)
