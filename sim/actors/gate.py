"""The release gate. It is given calibration questions, and nothing else."""

from collections.abc import Sequence

from sim.actors.messages import Verdict
from sim.tasks.version import Version
from strategies import Example


class Gate:
    def __init__(self, rows: Sequence[Example], first: Version, budget: float) -> None:
        self._rows = rows
        self.floor = self._accuracy(first) - budget

    def judge(self, version: Version) -> Verdict:
        return Verdict(self._accuracy(version), self.floor)

    def _accuracy(self, version: Version) -> float:
        return 100 * sum(version.correct(self._rows)) / len(self._rows)
