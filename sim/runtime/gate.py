"""The release gate. It is given calibration questions, and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from sim.core.samples import Sample
from sim.runtime.version import Version

ALWAYS_ENOUGH = 200


def questions_needed(budget: float) -> int:
    """Return how many questions it takes for a fall of `budget` points to show in 95% of samples."""
    return min(ALWAYS_ENOUGH, ceil(300 / budget)) if budget else ALWAYS_ENOUGH  # The rule of three.


@dataclass(frozen=True)
class GateResult:
    """A candidate's result on the kind of question on which it came off worst."""

    accuracy: float | None
    """The candidate's accuracy in percent, or None if training diverged."""
    floor: float
    kind: str

    @property
    def passed(self) -> bool:
        return self.accuracy is not None and round(self.accuracy - self.floor, 9) >= 0

    def __str__(self) -> str:
        if self.accuracy is None:
            return "training diverged"
        return f"accuracy {self.accuracy:.1f} on {self.kind} questions, where it needs {self.floor:.1f}"


class Gate:
    """The check before a release.

    It holds each kind of question to the budget, so that a gain on one cannot hide a fall on another.
    """

    def __init__(self, samples: Mapping[str, Sequence[Sample]], first: Version, budget: float) -> None:
        self._samples = samples
        floors = {kind: self._accuracy(first, kind) - budget for kind in samples}
        # A floor of 0 cannot be missed, so those questions need not be asked again.
        self._floors = {kind: floor for kind, floor in floors.items() if floor > 0} or floors

    def judge(self, version: Version | None) -> GateResult:
        """Return the verdict on a version, or on an update that diverged and made none."""
        if version is None:
            return next(GateResult(None, floor, kind) for kind, floor in self._floors.items())
        accuracies = {kind: self._accuracy(version, kind) for kind in self._floors}
        worst = min(accuracies, key=lambda kind: accuracies[kind] - self._floors[kind])
        return GateResult(accuracies[worst], self._floors[worst], worst)

    def _accuracy(self, version: Version, kind: str) -> float:
        samples = self._samples[kind]
        answers = zip(samples, version.answer([sample.query for sample in samples]), strict=True)
        outcomes = [version.task.judge.outcome(sample, answer) for sample, (answer, _) in answers]
        return 100 * sum(bool(outcome.correct) for outcome in outcomes) / len(samples)
