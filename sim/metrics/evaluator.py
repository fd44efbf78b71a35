"""Choosing an evaluation's samples, and computing every metric from the answers."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Any

from cluster.errors import DivergedError
from sim.core.samples import Outcome, Sample
from sim.data.pools import CALIBRATION
from sim.metrics.base import Evaluation, Metric, Source, Traffic, percent
from sim.metrics.scorecard import FRONTIER_SETS, Metrics
from sim.scorers.judge import Judge
from strategies import Answer, Query

Outcomes = Mapping[str, Sequence[Outcome]]


class Evaluator:
    """One run's evaluations. Each is a call of `queries`, and then one of `evaluate`."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        held_out: Mapping[str, Sequence[Sample]],
        judge: Judge,
        truth: Callable[[Sample, int], Sample],
        seed: int,
        least_size: int | None = None,
    ) -> None:
        """`least_size` is the cap on a test set in the smallest evaluation."""
        self._metrics = metrics
        self._held_out = held_out
        self._judge = judge
        self._truth = truth
        self._seed = seed
        self._least_size = least_size
        self.history: list[Metrics] = []
        self._by_source: dict[int, dict[Source, float]] = {}

    def queries(self, traffic: Traffic, size: int) -> list[Query]:
        """Return the first `size` queries of each test set, and those that the metrics select."""
        episode = len(traffic.episodes)
        sets = {name: samples[:size] for name, samples in self._held_out.items()}
        for metric in self._metrics:
            if selected := metric.select(traffic, size, Random(f"{self._seed}/{metric.name}/{episode}")):
                sets[metric.name] = selected
        self._sets = {
            name: [self._truth(sample, episode) for sample in samples] for name, samples in sets.items()
        }
        return [sample.query for samples in self._sets.values() for sample in samples]

    def margin_queries(self, size: int) -> list[Query]:
        """Return the queries on which the frontier is measured. Without unanswerable ones, there are none."""
        measured = self._held_out.keys() & {metric.name for metric in self._metrics}
        names = FRONTIER_SETS if measured >= set(FRONTIER_SETS) and self._held_out["ekg"] else ()
        return [sample.query for name in names for sample in self._held_out[name][:size]]

    def evaluate(self, traffic: Traffic, answers: Sequence[Answer]) -> Metrics:
        """Return the metrics, given the answers to the last `queries`."""
        if not all(math.isfinite(answer.loss or 0) for answer in answers):
            raise DivergedError("the loss on held-out text is not finite")
        given = iter(answers)
        self._last: Outcomes = {
            name: self._judge.outcomes(samples, list(islice(given, len(samples))))
            for name, samples in self._sets.items()
        }
        if not traffic.episodes:
            self._initial = self._last
        episode = len(traffic.episodes)
        self.recall(self.source_rows(episode))
        evaluation = Evaluation(episode, self._last, traffic, self._initial, self.history, self._by_source)
        self._evaluation = evaluation
        metrics = self._compute(evaluation)
        self.history.append(metrics)
        return metrics

    def counts(self) -> dict[str, int]:
        """Return how many queries each metric of the last evaluation rests on."""
        measured = (metric for metric in self._metrics if self.history[-1][metric.name] is not None)
        return {metric.name: metric.count(self._evaluation) for metric in measured}

    def source_rows(self, episode: int) -> list[dict[str, Any]]:
        """Return a row for each source in the last evaluation, which was after this episode.

        They count only what every evaluation asks, or a change of samples would pass for forgetting.
        """
        verdicts: dict[Source, dict[tuple[str, Query], bool]] = defaultdict(dict)
        for name in (name for name in self._held_out if name != CALIBRATION):
            for outcome in self._last[name][: self._least_size]:
                if outcome.correct is not None:  # By sample, since one may be in two sets.
                    sample = outcome.sample
                    verdicts[Source.of(sample)][sample.id, sample.query] = outcome.correct
        return [
            {
                "episode": episode,
                "source": name,
                "role": role,
                "size": len(by_sample),
                "accuracy": percent(by_sample.values()),
            }
            for (name, role), by_sample in verdicts.items()
        ]

    def recall(self, source_rows: Sequence[Mapping[Any, Any]]) -> None:
        """Add rows of `source_rows` to the history that metrics read."""
        for row in source_rows:
            accuracies = self._by_source.setdefault(row["episode"], {})
            accuracies[Source(row["source"], row["role"])] = row["accuracy"]

    def initial_metrics(self, size: int) -> Metrics:
        """Return f_0's metrics, had its test sets been of this smaller size."""
        sets = {name: outcomes[:size] for name, outcomes in self._initial.items()}
        return self._compute(Evaluation(0, sets, Traffic(), sets, []))

    def held_out_rows(self) -> list[dict[str, Any]]:
        """Return a row for each test sample, with the first and the last version's answer."""
        return [
            {"set": name, **last.row(), **{f"initial_{key}": value for key, value in first.result().items()}}
            for name in self._held_out
            for first, last in zip(self._initial[name], self._last[name], strict=True)
        ]

    def margin_rows(self) -> list[dict[str, Any]]:
        """Return a row for each margin of the first and of the last version."""
        rows = []
        for model, sets in (("initial", self._initial), ("final", self._last)):
            for name in FRONTIER_SETS:
                outcomes = [outcome for outcome in sets.get(name, ()) if outcome.answer.margin is not None]
                samples = [outcome.sample for outcome in outcomes]
                others = self._judge.outcomes(samples, [Answer(outcome.answer.other) for outcome in outcomes])
                rows += [
                    {
                        "model": model,
                        "set": name,
                        "id": outcome.sample.id,
                        "source": outcome.sample.source,
                        "answerable": bool(outcome.sample.answers),
                        "margin": outcome.answer.margin,
                        "other": outcome.answer.other,
                        "other_correct": other.correct,
                    }
                    for outcome, other in zip(outcomes, others, strict=True)
                ]
        return rows

    def _compute(self, evaluation: Evaluation) -> Metrics:
        def value(metric: Metric) -> float | None:
            if metric.test_set and not evaluation.sets.get(metric.test_set):
                return None
            found = metric.compute(evaluation)
            return float(found) if found is not None and math.isfinite(found) else None

        return {metric.name: value(metric) for metric in self._metrics}
