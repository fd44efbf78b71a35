"""The candidates that test sets give: what each row's runs changed, from the first version to the last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot, isclose
from statistics import fmean

from sim.data.pools import LATER
from sim.metrics.scorecard import MetricDefinition
from sim.results.decision.rule import Candidate, Decision, decide
from sim.results.gaps import Gap, estimate, sampling_error, unpaired_gap
from sim.results.logged import LEAST_RIGHT, AgainstLogged
from sim.results.outcomes import Outcomes, lacks_feedback, outcomes_on
from sim.results.run import Run
from sim.results.statistics import Rows, completed_rows

NOISE = 0.02
"""The share of its first value by which a metric must change, if there is no interval to judge by."""


@dataclass(frozen=True)
class Change:
    """A metric before any update and after the last, as a mean of the seeds."""

    metric: MetricDefinition
    before: float
    after: float
    gap: Gap

    @property
    def gain(self) -> float:
        """How much better it has become."""
        return self.metric.sign * (self.after - self.before)

    @property
    def is_noise(self) -> bool:
        """Whether its interval includes zero. Without an interval, a small change is taken for noise."""
        return abs(self.gain) <= (self.gap.margin if self.gap.has_interval else NOISE * abs(self.before))


@dataclass(frozen=True, kw_only=True, eq=False)
class OnTests(Candidate):
    """What the runs of one strategy changed on the test sets. Its gain is the sum over `learning`."""

    learning: Sequence[Change]
    """The changes of the metrics of learning, as far as those were measured."""
    forgetting: Change | None
    """The change of the metric of forgetting. On a log, only queries with a known answer count."""
    unjudged: Outcomes | None
    """The old queries of a log that nobody judged. A new answer to one may be better or worse."""

    @classmethod
    def of(cls, label: str, runs: Sequence[Run]) -> "OnTests":
        """Measure a row's completed runs."""
        run, card = runs[0], runs[0].scorecard
        holds_out = LATER in card.by_key
        learning = [change for metric in card.learning if (change := _change(metric, runs))]
        unjudged = outcomes_on(card.kept.key, runs, judged=False) if holds_out else None
        forgetting = _change_of_judged(card.kept, runs) if unjudged else _change(card.kept, runs)
        by_seed = {run.facts.seed: _total_gain(run, learning) for run in runs}
        gain = estimate(by_seed.values(), hypot(*(change.gap.query_error for change in learning)))
        has_learned = gain.points > 0 and any(change.gain > 0 and not change.is_noise for change in learning)

        logged = AgainstLogged.of(runs)
        beats_logged = bool(logged and logged.later and logged.is_better)
        if beats_logged and logged and logged.is_own_log:
            has_learned = True  # Here bare thumbs-down count too, which the test set leaves out.
        # Only a row that never updates could show that such a gain is the update's, and not the model's.
        needs_frozen = beats_logged and not has_learned
        percentages = [change for change in learning if change.metric.is_percentage]
        return cls(
            label=label,
            runs=runs,
            gain=gain,
            has_learned=has_learned,
            loss=_loss(forgetting, run),
            logged=logged,
            gain_by_seed=by_seed,
            sampling_error=hypot(
                *(sampling_error(change.after, change.gap.queries) for change in percentages)
            ),
            tokens=run.facts.updates.tokens,
            has_updated=any(run.facts.updates.released for run in runs),
            is_bound=run.facts.updates_once,
            is_testable=bool(learning and forgetting) and not needs_frozen,
            is_on_log=holds_out or logged is not None,
            lacks_feedback=holds_out and lacks_feedback(run),
            is_biased=bool(logged and logged.is_incumbent and logged.later),
            learning=learning,
            forgetting=forgetting,
            unjudged=unjudged,
        )


def decide_on_tests(rows: Rows, budget: float) -> Decision[OnTests] | None:
    """Return the decision among rows that share their test sets, or None if no run has completed."""
    candidates = [OnTests.of(label, runs) for label, runs in completed_rows(rows).items()]
    return decide(candidates, budget) if candidates else None


def _change(metric: MetricDefinition, runs: Sequence[Run]) -> Change | None:
    """Return a metric's change, or None if a run did not measure it."""
    firsts = [value for run in runs if (value := run.facts.initial[metric.key]) is not None]
    lasts = [value for run in runs if (value := run.facts.final[metric.key]) is not None]
    if not len(firsts) == len(lasts) == len(runs):
        return None
    before, after, queries = fmean(firsts), fmean(lasts), runs[0].count(metric.key)
    if not metric.is_percentage:
        return Change(metric, before, after, estimate((last - before for last in lasts), queries=queries))
    # If the metric is its test set's accuracy, the saved answers give a narrower interval.
    outcomes = outcomes_on(metric.test_set or "", runs)
    is_accuracy = isclose(outcomes.first_accuracy, before) and isclose(outcomes.accuracy, after)
    if is_accuracy and len(outcomes) == queries:
        return Change(metric, before, after, outcomes.gap)
    return Change(metric, before, after, unpaired_gap(before, lasts, queries))


def _change_of_judged(metric: MetricDefinition, runs: Sequence[Run]) -> Change | None:
    """Return the change on the queries with a known answer, or None if too few of them were right."""
    judged = outcomes_on(metric.key, runs, judged=True)
    if judged.before.sum() < LEAST_RIGHT:
        return None
    return Change(metric, judged.first_accuracy, judged.accuracy, judged.gap)


def _total_gain(run: Run, learning: Sequence[Change]) -> float:
    metrics = [change.metric for change in learning]
    initial, final = run.facts.initial, run.facts.final
    return sum(metric.sign * ((final[metric.key] or 0) - (initial[metric.key] or 0)) for metric in metrics)


def _loss(forgetting: Change | None, run: Run) -> Gap:
    if forgetting is None:
        return Gap()
    key = forgetting.metric.key
    lost = run.scorecard.lost({key: forgetting.before}, {key: forgetting.after})
    # The budget of any other metric is a share of its first value, which its interval is not.
    return replace(forgetting.gap, points=lost) if forgetting.metric.is_percentage else Gap(lost)
