"""The release gate. It is given calibration questions, and nothing else."""

from collections.abc import Mapping, Sequence
from math import ceil

from sim.actors.messages import Verdict
from sim.tasks.version import Version
from strategies import Example

ALWAYS_ENOUGH = 200


def questions_needed(budget: float) -> int:
    """Return how many questions it takes for a fall of `budget` points to show in 95% of samples."""
    return min(ALWAYS_ENOUGH, ceil(300 / budget)) if budget else ALWAYS_ENOUGH  # The rule of three.


class Gate:
    """It holds each kind of question to the budget, so that a gain on one cannot hide a fall on another."""

    def __init__(self, rows: Mapping[str, Sequence[Example]], first: Version, budget: float) -> None:
        self._rows = rows
        floors = {kind: self._accuracy(first, kind) - budget for kind in rows}
        # A floor of 0 cannot be missed, so those questions need not be asked again.
        self._floors = {kind: floor for kind, floor in floors.items() if floor > 0} or floors

    def judge(self, version: Version | None) -> Verdict:
        """Return the verdict on a version, or on an update that diverged and made none."""
        if version is None:
            return next(Verdict(None, floor, kind) for kind, floor in self._floors.items())
        accuracies = {kind: self._accuracy(version, kind) for kind in self._floors}
        worst = min(accuracies, key=lambda kind: accuracies[kind] - self._floors[kind])
        return Verdict(accuracies[worst], self._floors[worst], worst)

    def _accuracy(self, version: Version, kind: str) -> float:
        return 100 * sum(version.correct(self._rows[kind])) / len(self._rows[kind])
