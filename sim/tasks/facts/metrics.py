"""The metrics of corrections. docs/facts.md defines them."""

from sim.core.samples import Outcome
from sim.metrics.base import Evaluation, Metric, percent
from sim.metrics.builtin import Accuracy


class Kept(Metric):
    """The share of the corrected questions that get their latest right answer."""

    test_set = "kept"
    title = "corrections kept"
    meaning = "corrected questions, asked again"
    role = "learning"

    def compute(self, evaluation: Evaluation) -> float | None:
        return percent(outcome.correct for outcome in self._judged(evaluation))

    def count(self, evaluation: Evaluation) -> int:
        return len(self._judged(evaluation))

    def _judged(self, evaluation: Evaluation) -> list[Outcome]:
        return [outcome for outcome in _arrived(evaluation, self.name) if outcome.correct is not None]


class Rephrased(Kept):
    """The same share, for rephrasings that the stream never asks."""

    test_set = "rephrased"
    title = "rephrasings right"
    meaning = "unseen rephrasings of those questions"


class Unchanged(Accuracy):
    """The share of unseen, unrelated questions whose answer is still f_0's."""

    test_set = "unchanged"
    title = "other answers unchanged"
    meaning = "unrelated questions, answered as at first"
    role = "forgetting"


class Related(Accuracy):
    """The share of other questions about a corrected subject whose answer is still f_0's."""

    test_set = "related"
    title = "related answers unchanged"
    meaning = "related questions, answered as at first"
    role = "learning"


class Stale(Metric):
    """The share of the test questions on changed facts that get an answer which was right earlier."""

    test_set = "kept"
    title = "stale answers"
    meaning = "changed facts, answered with an earlier truth"
    lower_is_better = True

    def compute(self, evaluation: Evaluation) -> float | None:
        return percent(outcome.is_stale for outcome in self._changed(evaluation))

    def count(self, evaluation: Evaluation) -> int:
        return len(self._changed(evaluation))

    def _changed(self, evaluation: Evaluation) -> list[Outcome]:
        arrived = [outcome for name in ("kept", "rephrased") for outcome in _arrived(evaluation, name)]
        return [outcome for outcome in arrived if outcome.sample.outdated]


def _arrived(evaluation: Evaluation, test_set: str) -> list[Outcome]:
    """Return a set's outcomes on the facts that the stream has brought so far, or at the start on all.

    A fact that f_0 knows, and that never changes, needs no correction and is left out.
    """
    asked = {sample.article for samples in evaluation.traffic.seen.values() for sample in samples}
    known = {
        outcome.sample.article
        for outcome in evaluation.initial["kept"]
        if outcome.correct and len(outcome.sample.history) < 2
    }
    outcomes = (outcome for outcome in evaluation.sets[test_set] if outcome.sample.article not in known)
    return [outcome for outcome in outcomes if outcome.sample.article in asked or not asked]
