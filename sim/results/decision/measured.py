"""A candidate whose runs are saved, with the changes behind its figures. Logs and test sets give these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sim.config.schema import FeedbackConfig
from sim.metrics.scorecard import MetricDefinition
from sim.results.decision.rule import Candidate
from sim.results.evidence.gaps import Gap
from sim.results.evidence.outcomes import Outcomes

NOISE = 0.02
"""The share of its first value by which a metric must change, if there is no interval to judge by."""


@dataclass(frozen=True)
class Change:
    """A metric without the updates and with them, as a mean of the seeds."""

    metric: MetricDefinition
    gap: Gap
    before: float = math.nan
    """It is NaN, and so is `after`, if the gap is on queries that are not all judged."""
    after: float = math.nan
    outcomes: Outcomes | None = None
    """The answers that it rests on, if it is their accuracy."""

    @classmethod
    def of(cls, metric: MetricDefinition, outcomes: Outcomes) -> "Change":
        """Return the change of the accuracy on some queries."""
        return cls(metric, outcomes.gap, outcomes.first_accuracy, outcomes.accuracy, outcomes)

    @property
    def gain(self) -> float:
        """How much better it has become."""
        return self.metric.sign * self.gap.points

    @property
    def is_noise(self) -> bool:
        """Whether its interval includes zero. Without an interval, a small change is taken for noise."""
        if self.gap.has_interval:
            return self.gap.low <= 0 <= self.gap.high
        return abs(self.gain) <= NOISE * abs(self.before)


@dataclass(frozen=True, kw_only=True, eq=False)
class Measured(Candidate):
    """What the runs of one strategy changed."""

    learning: Sequence[Change]
    """The changes that show what it learned, as far as those were measured."""
    forgetting: Change | None
    """The change that shows what it forgot. On a log, only queries with a known answer count."""
    unjudged: Outcomes | None
    """The old queries of a log that nobody judged. A new answer to one may be better or worse."""

    @property
    def depends_on_seed(self) -> bool:
        """Whether another seed could give other figures. On a log, only training and simulated users draw."""
        run = self.runs[0]
        feedback = FeedbackConfig(**run.config.get("feedback", {}))
        users_draw = feedback.share < 1 or feedback.corrections < 1 or feedback.wrong or feedback.comments
        return bool(not self.is_on_log or run.facts.updates.steps or users_draw)

    @property
    def changes(self) -> list[Change]:
        return [change for change in (self.forgetting, *self.learning) if change]
