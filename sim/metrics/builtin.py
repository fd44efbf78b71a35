"""The metrics that a config can name. docs/method.md defines them."""

from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import ClassVar

from sim.core.samples import Kind, Sample
from sim.data.pools import CALIBRATION, LATER
from sim.metrics.base import Evaluation, Metric, Traffic, percent
from sim.metrics.scorecard import POINTS


class Accuracy(Metric):
    """The percentage of its `test_set` that is answered rightly."""

    test_set: ClassVar[str]

    def compute(self, evaluation: Evaluation) -> float | None:
        outcomes = evaluation.sets[self.test_set]
        return percent(outcome.correct for outcome in outcomes if outcome.correct is not None)


class ErrorsFixed(Accuracy):
    """The accuracy on the errors that led to an update, just after it."""

    name = test_set = "efr"
    title = "errors fixed"
    meaning = "errors that their own update fixed"
    averaged = True

    def select(self, traffic: Traffic, size: int, rng: Random) -> Sequence[Sample]:
        return traffic.update_errors


class UpstreamAccuracy(Accuracy):
    """The accuracy on held-out data of the kind that f_0 was trained on."""

    name = test_set = "ukr"
    title = "old skills kept"
    meaning = "accuracy on unseen queries of the old kind"
    role = "forgetting"


class SeenAccuracy(Accuracy):
    """The accuracy on a sample of the served queries of one `kind`."""

    kind: ClassVar[Kind]

    def select(self, traffic: Traffic, size: int, rng: Random) -> Sequence[Sample]:
        seen = traffic.seen[self.kind]
        return rng.sample(seen, min(size, len(seen)))


class SeenUnanswerable(SeenAccuracy):
    """The share of the unanswerable queries so far that it now declines."""

    name = test_set = "ekr"
    title = "seen unanswerable declined"
    meaning = "served queries without an answer, that it now declines"
    kind = "unanswerable"


class HeldOutUnanswerable(Accuracy):
    """The share of unanswerable questions that it declines without having seen them."""

    name = test_set = "ekg"
    title = "unanswerable declined"
    meaning = "unseen queries without an answer, that it declines"
    role = "learning"


class SeenOutOfDistribution(SeenAccuracy):
    """The accuracy on the out-of-distribution queries so far."""

    name = test_set = "okr"
    title = "new skills kept"
    meaning = "accuracy now on served queries of new kinds"
    kind = "ood"


class HeldOutOutOfDistribution(Accuracy):
    """The accuracy on out-of-distribution questions that it has not seen."""

    name = test_set = "okg"
    title = "new skills learned"
    meaning = "accuracy on unseen queries of new kinds"
    role = "learning"


class ServedAccuracy(Metric):
    """The accuracy on all judged queries so far, as they were answered when they came."""

    name = "csr"
    title = "right as served"
    meaning = "accuracy on judged queries, at the time that they came"

    def compute(self, evaluation: Evaluation) -> float | None:
        judged = self.count(evaluation)
        return 100 * evaluation.traffic.right / judged if judged else None

    def count(self, evaluation: Evaluation) -> int:
        return sum(map(len, evaluation.traffic.seen.values()))


class FalseAbstentions(Metric):
    """The share of held-out answerable questions that it declines."""

    name = test_set = "far"
    title = "wrong refusals"
    meaning = "unseen queries with an answer, that it declines"
    lower_is_better = True
    role = "learning"

    def compute(self, evaluation: Evaluation) -> float | None:
        return percent(outcome.abstained for outcome in evaluation.sets["far"])


class LaterAccuracy(Accuracy):
    """The accuracy on those queries of the log's held-out part whose right answer is known."""

    name = test_set = LATER
    title = "later queries right"
    meaning = "accuracy on the judged queries of the held-out part"
    role = "learning"


class NegativeFlips(Metric):
    """The share of all test queries that f_0 got right and this version gets wrong."""

    name = "nfr"
    title = "regressions"
    meaning = "test queries that were right, and are now wrong"
    lower_is_better = True

    def compute(self, evaluation: Evaluation) -> float | None:
        return percent(self._flips(evaluation).values())

    def count(self, evaluation: Evaluation) -> int:
        return len(self._flips(evaluation))

    def _flips(self, evaluation: Evaluation) -> dict[object, bool | None]:
        # By sample, since one may be in two sets.
        return {
            (now.sample.id, now.sample.query): first.correct and now.correct is False
            for name in evaluation.initial.keys() - {CALIBRATION}
            for first, now in zip(evaluation.initial[name], evaluation.sets.get(name, ()), strict=False)
        }


class Forgetting(Metric):
    """The mean, over the sources, of how far the accuracy now lies below its best."""

    title = "forgetting"
    meaning = "fall from each source's best accuracy"
    unit = POINTS
    lower_is_better = True

    def compute(self, evaluation: Evaluation) -> float | None:
        history = evaluation.by_source
        now = history.get(evaluation.episode)
        if not (evaluation.episode and now):
            return None
        best = {source: max(earlier.get(source, 0) for earlier in history.values()) for source in now}
        return fmean(best[source] - now[source] for source in now)


class BackwardTransfer(Metric):
    """The mean, over the sources, of the change in accuracy since each was last learned.

    An upstream source was learned by f_0, and an OOD one when it was last the major domain.
    """

    name = "bwt"
    title = "backward transfer"
    meaning = "change since each source was last learned"
    unit = POINTS

    def compute(self, evaluation: Evaluation) -> float | None:
        history = evaluation.by_source
        now = history.get(evaluation.episode)
        if not (evaluation.episode and now):
            return None
        learned = {source: 0 for source in now if source.role == "upstream"} | evaluation.traffic.last_major
        then = {source: history[min(t for t in history if t >= last)] for source, last in learned.items()}
        changes = [now[source] - past[source] for source, past in then.items() if source in past.keys() & now]
        return fmean(changes) if changes else None


METRICS: dict[str, type[Metric]] = {
    metric.name: metric
    for metric in (
        ErrorsFixed,
        UpstreamAccuracy,
        SeenUnanswerable,
        HeldOutUnanswerable,
        SeenOutOfDistribution,
        HeldOutOutOfDistribution,
        ServedAccuracy,
        FalseAbstentions,
        LaterAccuracy,
        NegativeFlips,
        Forgetting,
        BackwardTransfer,
    )
}
