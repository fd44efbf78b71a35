"""Which questions a version answers rightly, and how two versions differ in that."""

from collections.abc import Mapping, Sequence

from sim.core.samples import Sample
from sim.results.storage.activity import Change
from sim.runtime.versions.version import Version

Verdicts = Mapping[Sample, bool]


class Marks:
    """A version's verdicts, for which it answers each question only once.

    Args:
        version: The version.
        known: Its verdicts so far.
    """

    def __init__(self, version: Version, known: Verdicts | None = None) -> None:
        self.version, self.known = version, dict(known or {})

    def right(self, samples: Sequence[Sample]) -> list[bool]:
        """Tell for each sample whether the version answers it rightly."""
        if new := [sample for sample in dict.fromkeys(samples) if sample not in self.known]:
            answers = [answer for answer, _ in self.version.answer([sample.query for sample in new])]
            outcomes = self.version.task.judge.outcomes(new, answers)
            self.known |= {outcome.sample: bool(outcome.correct) for outcome in outcomes}
        return [self.known[sample] for sample in samples]


def change(before: Sequence[bool], after: Sequence[bool]) -> Change | None:
    """Count the questions whose verdict has changed, or return None if there are no questions."""
    pairs = list(zip(before, after, strict=True))
    if not pairs:
        return None
    return Change(len(pairs), better=pairs.count((False, True)), worse=pairs.count((True, False)))
