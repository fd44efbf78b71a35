"""The candidates that test sets give: what each row's runs changed, from the first version to the last."""

from collections.abc import Sequence
from dataclasses import replace
from math import hypot, isclose
from statistics import fmean

from sim.data.pools import LATER
from sim.metrics.scorecard import MetricDefinition
from sim.results.decision.measured import Change, Measured
from sim.results.decision.rule import Decision, decide
from sim.results.evidence.gaps import Gap, estimate, sampling_error, unpaired_gap
from sim.results.evidence.logged import LEAST_RIGHT, AgainstLogged
from sim.results.evidence.outcomes import lacks_feedback, outcomes_on
from sim.results.evidence.statistics import Rows, completed_rows
from sim.results.run import Run


def measure(label: str, runs: Sequence[Run]) -> Measured:
    """Measure a row's completed runs. Its gain is the sum over the metrics of learning."""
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
    return Measured(
        label=label,
        runs=runs,
        gain=gain,
        has_learned=has_learned,
        loss=_loss(forgetting, run),
        logged=logged,
        gain_by_seed=by_seed,
        sampling_error=hypot(*(sampling_error(change.after, change.gap.queries) for change in percentages)),
        tokens=run.facts.updates.tokens,
        has_updated=any(run.facts.updates.released for run in runs),
        starts_over=run.facts.starts_over,
        is_bound=run.facts.updates_once,
        is_testable=bool(learning and forgetting) and not needs_frozen,
        is_on_log=holds_out or logged is not None,
        lacks_feedback=holds_out and lacks_feedback(run),
        is_biased=bool(logged and logged.is_incumbent and logged.later),
        learning=learning,
        forgetting=forgetting,
        unjudged=unjudged,
    )


def decide_on_tests(rows: Rows, budget: float) -> Decision[Measured] | None:
    """Return the decision among rows that share their test sets, or None if no run has completed."""
    candidates = [measure(label, runs) for label, runs in completed_rows(rows).items()]
    return decide(candidates, budget) if candidates else None


def _change(metric: MetricDefinition, runs: Sequence[Run]) -> Change | None:
    """Return a metric's change, or None if a run did not measure it."""
    firsts = [value for run in runs if (value := run.facts.initial[metric.key]) is not None]
    lasts = [value for run in runs if (value := run.facts.final[metric.key]) is not None]
    if not len(firsts) == len(lasts) == len(runs):
        return None
    before, after, queries = fmean(firsts), fmean(lasts), runs[0].count(metric.key)
    if not metric.is_percentage:
        return Change(metric, estimate((last - before for last in lasts), queries=queries), before, after)
    # If the metric is its test set's accuracy, the saved answers give a narrower interval.
    outcomes = outcomes_on(metric.test_set or "", runs)
    is_accuracy = isclose(outcomes.first_accuracy, before) and isclose(outcomes.accuracy, after)
    if is_accuracy and len(outcomes) == queries:
        return Change.of(metric, outcomes)
    return Change(metric, unpaired_gap(before, lasts, queries), before, after)


def _change_of_judged(metric: MetricDefinition, runs: Sequence[Run]) -> Change | None:
    """Return the change on the queries with a known answer, or None if too few of them were right."""
    judged = outcomes_on(metric.key, runs, judged=True)
    return Change.of(metric, judged) if judged.before.sum() >= LEAST_RIGHT else None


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
