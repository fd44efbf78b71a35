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
        return percent(each.correct for each in evaluation.sets[self.test_set] if each.correct is not None)


class ErrorsFixed(Accuracy):
    """The accuracy on the errors that led to an update, just after it."""

    name = test_set = "efr"
    title, meaning = "errors fixed", "errors that their own update fixed"
    averaged = True

    def select(self, traffic: Traffic, size: int, rng: Random) -> Sequence[Sample]:
        return traffic.update_errors


class UpstreamAccuracy(Accuracy):
    """The accuracy on held-out data of the kind that f_0 was trained on."""

    name = test_set = "ukr"
    title, meaning = "old skills kept", "accuracy on unseen queries of the old kind"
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
    title, meaning = "seen unanswerable declined", "served queries without an answer, that it now declines"
    kind = "unanswerable"


class HeldOutUnanswerable(Accuracy):
    """The share of unanswerable questions that it declines without having seen them."""

    name = test_set = "ekg"
    title, meaning = "unanswerable declined", "unseen queries without an answer, that it declines"
    role = "learning"


class SeenOutOfDistribution(SeenAccuracy):
    """The accuracy on the out-of-distribution queries so far."""

    name = test_set = "okr"
    title, meaning = "new skills kept", "accuracy now on served queries of new kinds"
    kind = "ood"


class HeldOutOutOfDistribution(Accuracy):
    """The accuracy on out-of-distribution questions that it has not seen."""

    name = test_set = "okg"
    title, meaning = "new skills learned", "accuracy on unseen queries of new kinds"
    role = "learning"


class ServedAccuracy(Metric):
    """The accuracy on all judged queries so far, as they were answered when they came."""

    name = "csr"
    title, meaning = "right as served", "accuracy on judged queries, at the time that they came"

    def compute(self, evaluation: Evaluation) -> float | None:
        judged = self.count(evaluation)
        return 100 * evaluation.traffic.right / judged if judged else None

    def count(self, evaluation: Evaluation) -> int:
        return sum(map(len, evaluation.traffic.seen.values()))


class FalseAbstentions(Metric):
    """The share of held-out answerable questions that it declines."""

    name = test_set = "far"
    title, meaning = "wrong refusals", "unseen queries with an answer, that it declines"
    lower_is_better, role = True, "learning"

    def compute(self, evaluation: Evaluation) -> float | None:
        return percent(outcome.abstained for outcome in evaluation.sets["far"])


class LaterAccuracy(Accuracy):
    """The accuracy on those queries of the log's held-out part whose right answer is known."""

    name = test_set = LATER
    title, meaning = "later queries right", "accuracy on the judged queries of the held-out part"
    role = "learning"


class NegativeFlips(Metric):
    """The share of all test queries that f_0 got right and this version gets wrong."""

    name = "nfr"
    title, meaning = "regressions", "test queries that were right, and are now wrong"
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

    title, meaning = "forgetting", "fall from each source's best accuracy"
    unit, lower_is_better = POINTS, True

    def compute(self, evaluation: Evaluation) -> float | None:
        history = evaluation.by_source
        if not (evaluation.episode and (now := history.get(evaluation.episode))):
            return None
        return fmean(max(each.get(source, 0) for each in history.values()) - now[source] for source in now)


class BackwardTransfer(Metric):
    """The mean, over the sources, of the change in accuracy since each was last learned.

    An upstream source was learned by f_0, and an OOD one when it was last the major domain.
    """

    name = "bwt"
    title, meaning = "backward transfer", "change since each source was last learned"
    unit = POINTS

    def compute(self, evaluation: Evaluation) -> float | None:
        history = evaluation.by_source
        if not (evaluation.episode and (now := history.get(evaluation.episode))):
            return None
        learned = {source: 0 for source in now if source.role == "upstream"} | evaluation.traffic.last_major
        then = {source: history[min(t for t in history if t >= last)] for source, last in learned.items()}
        changes = [now[source] - own[source] for source, own in then.items() if source in own.keys() & now]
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
