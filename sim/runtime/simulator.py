"""The simulator actor. It plays the users who ask and give feedback, and it alone holds the labels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from random import Random
from typing import Any, NamedTuple

from cluster.errors import TrainingError
from cluster.plugins import blaming
from sim.config.schema import Config
from sim.core.samples import FLAWS, Outcome, Reply, Sample
from sim.core.wording import counted
from sim.data.pools import StreamPool
from sim.metrics.base import Metric, Traffic
from sim.metrics.evaluator import Evaluator
from sim.metrics.scorecard import Metrics
from sim.scorers.judge import Judge
from sim.streams.base import Stream
from strategies import Answer, Feedback, Query

Row = Mapping[Any, Any]


@dataclass(frozen=True)
class SimulatorSpec:
    """Everything that the simulator needs to know of a run."""

    config: Config
    stream: type[Stream]
    stream_options: Any
    pool: StreamPool
    held_out: Mapping[str, Sequence[Sample]]
    judge: Judge
    metrics: Sequence[Metric]


class Served(NamedTuple):
    """A reply that waits for its feedback."""

    reply: Reply
    outcome: Outcome
    place: str
    """Its place in the stream. The feedback's luck goes by that, so that all strategies share it."""


@dataclass(frozen=True)
class StreamFacts:
    """What a user should know of a stream before reading its figures."""

    repeats: int
    queries: int
    unjudged: int
    """How many have no known right answer."""
    thumbs_down: int
    """How many of those have a reply that is known to be wrong."""
    logged_replies: int
    """How many of all the queries have the reply that the deployed system gave."""
    untrainable: Mapping[str, Sequence[str]]
    """For each flaw, the ids of the queries whose right answer has it."""

    def row(self) -> dict[str, Any]:
        return vars(self) | {"untrainable": {flaw: len(ids) for flaw, ids in self.untrainable.items()}}

    def warnings(self) -> Iterator[str]:
        if self.repeats:
            yield f"{self.repeats:,} queries of the stream are repeats, because their pool ran out."
        if self.unjudged:
            down = f", and a thumbs-down to {self.thumbs_down:,} more" if self.thumbs_down else ""
            yield (
                f"The log gives the right answer to {self.queries - self.unjudged:,} of its {self.queries:,} "
                f"replayed queries{down}. "
                "Accuracies count only what can be judged. People mostly report errors, so they are not "
                "accuracies on all traffic."
            )
        for flaw, ids in self.untrainable.items():
            yield (
                f"For {counted(len(ids), 'query', 'queries')} (first: {ids[0]!r:.40}), {FLAWS[flaw]}. "
                "Such an error is never trained on, and counts as unfixed unless a memory stores its answer."
            )


class Simulator:
    """It emits a stream's queries, scores the replies, sends feedback, and evaluates the live version."""

    def start(self, spec: SimulatorSpec) -> StreamFacts:
        """Begin a new run."""
        self._config = spec.config
        self._judge = spec.judge
        self._traffic = Traffic()
        self._later = spec.pool.later
        self._classes = [spec.stream, type(spec.judge.scorer), *map(type, spec.metrics)]
        self._waiting: dict[int, list[Served]] = defaultdict(list)
        """The replies whose feedback has not been sent, by the episode after which it will be."""
        self._errors: dict[int, list[Sample]] = defaultdict(list)
        """The errors whose right answer is known, by that same episode."""
        self._originals: dict[int, Sample] = {}
        """For each served sample that `truth` changed, by its identity, the sample as it was drawn."""
        self._updates = [0]
        """The episodes after which updates were decided on, after a 0."""
        with blaming(self._classes):
            self._stream = stream = spec.stream(spec.stream_options, spec.config, spec.pool, spec.judge)
            drawn, wanted = len(stream.episodes), spec.config.stream.episodes
        if drawn != wanted:
            raise TrainingError(f"the stream drew {drawn} episodes, and stream.episodes={wanted}")
        self._evaluator = Evaluator(
            spec.metrics,
            spec.held_out,
            spec.judge,
            self._truth,
            spec.config.seed,
            spec.config.eval.least_size,
        )
        samples = list(chain.from_iterable(stream.episodes)) if stream.serves else []
        flawed = {flaw: [sample.id for sample in samples if sample.flaw == flaw] for flaw in FLAWS}
        unjudged = [sample for sample in samples if not sample.judged]
        return StreamFacts(
            repeats=stream.repeats,
            queries=len(samples),
            unjudged=len(unjudged),
            thumbs_down=sum(bool(sample.rejected) for sample in unjudged),
            logged_replies=sum(bool(sample.logged) for sample in samples),
            untrainable={flaw: ids for flaw, ids in flawed.items() if ids},
        )

    def queries(self) -> list[Query]:
        """Return the next episode's queries."""
        return [sample.query for sample in self._next_samples()]

    def score(self, replies: Sequence[Reply]) -> list[dict[str, Any]]:
        """Score the replies to those queries, and return a row for each."""
        with blaming(self._classes):
            outcomes = self._judge.outcomes(self._next_served(), [reply.answer for reply in replies])
            self._add_episode(replies, outcomes)
            rows = self._judge.rows(outcomes)
        return [row | {"version": reply.version} for row, reply in zip(rows, replies, strict=True)]

    def feedback(self) -> tuple[list[Feedback], Sequence[Sample]]:
        """Return the feedback that arrives after the last episode, and the examples that come unserved."""
        episode = self._episode
        with blaming(self._classes):
            feedback = [self._feedback_on(served) for served in self._waiting.pop(episode, [])]
            feedback += self._stream.further_feedback(episode)
        return feedback, [] if self._stream.serves else self._stream.episodes[episode - 1]

    def restores(self) -> Mapping[int, int]:
        """Return, for each episode that ends by going back to an earlier version, the one it is from."""
        return self._stream.restores()

    def pauses(self) -> Mapping[int, bool]:
        """Return, for each episode in which learning is paused or goes on, whether it is then paused."""
        return self._stream.pauses()

    def eval_queries(self, size: int, update: int | None = None, retried: int = 0) -> list[Query]:
        """Return an evaluation's queries.

        Args:
            size: The most queries to take from a test set.
            update: The episode that decided on the update which has just ended, if one has.
            retried: How many of the updates just before it had left it some of their feedback.
        """
        traffic = self._traffic
        traffic.update_errors = []
        if update:
            episodes = range(self._updates[-1 - retried] + 1, update + 1)
            self._updates.append(update)
            traffic.update_errors = [sample for episode in episodes for sample in self._errors[episode]]
        with blaming(self._classes):
            return self._evaluator.queries(traffic, size)

    def margin_queries(self) -> list[Query]:
        """Return the queries on which the abstention frontier is measured."""
        return self._evaluator.margin_queries(self._config.eval.size)

    def evaluate(self, answers: Sequence[Answer]) -> Metrics:
        """Return the metrics of the answers to `eval_queries`."""
        with blaming(self._classes):
            return self._evaluator.evaluate(self._traffic, answers)

    def source_rows(self) -> list[dict[str, Any]]:
        """Return the rows that those answers add to `sources.jsonl`."""
        return self._evaluator.source_rows(self._episode)

    def initial_metrics(self, size: int) -> Metrics:
        """Return f_0's metrics on the first `size` samples of each test set."""
        with blaming(self._classes):
            return self._evaluator.initial_metrics(size)

    def final_rows(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return the rows of `held_out.jsonl` and of `margins.jsonl`."""
        with blaming(self._classes):
            return self._evaluator.held_out_rows(), self._evaluator.margin_rows()

    def later_queries(self) -> list[Query]:
        """Return the held-out queries that are compared with the logged replies, with feedback or without."""
        return [sample.query for sample in self._later]

    def later_rows(self, answers: Sequence[Answer]) -> list[dict[str, Any]]:
        """Return the rows of `later.jsonl`, given the answers to `later_queries`."""
        with blaming(self._classes):
            return self._judge.rows(self._judge.outcomes(self._later, answers))

    def counts(self) -> dict[str, int]:
        """Return how many queries each metric of the last evaluation rests on."""
        with blaming(self._classes):
            return self._evaluator.counts()

    def resume(
        self,
        query_rows: Sequence[Row],
        updates: Sequence[int],
        history: Sequence[Metrics],
        source_rows: Sequence[Row],
    ) -> list[Reply]:
        """Go on from a checkpoint, and return the replies that still wait for their feedback.

        Args:
            query_rows: The rows of `queries.jsonl` so far. Their verdicts stand: nothing is scored again.
            updates: The episodes after which updates were decided on.
            history: The metrics after each episode so far, from episode 0.
            source_rows: The rows of `sources.jsonl` so far.
        """
        numbered_rows = enumerate(query_rows)
        with blaming(self._classes):
            for episode in range(1, len(history)):
                replies, outcomes = [], []
                for sample, (number, row) in zip(self._next_served(), numbered_rows, strict=False):
                    answer = Answer(row["prediction"])
                    replies.append(Reply(number, sample.query, answer, row["version"]))
                    outcomes.append(
                        Outcome(
                            sample,
                            answer,
                            correct=_flag(row["correct"]),
                            abstained=self._judge.abstains(answer.text),
                            is_stale=bool(_flag(row.get("stale"))),
                        )
                    )
                self._add_episode(replies, outcomes)
                self._waiting.pop(episode, None)
        self._updates = [0, *updates]
        self._evaluator.history = list(history)
        self._evaluator.recall(source_rows)
        return [served.reply for waiting in self._waiting.values() for served in waiting]

    @property
    def _episode(self) -> int:
        """The last episode that was served, or 0 before the first."""
        return len(self._traffic.episodes)

    def _add_episode(self, replies: Sequence[Reply], outcomes: list[Outcome]) -> None:
        """Count these replies as served, and note when the feedback on each is due."""
        episode = self._episode + 1
        for place, (reply, outcome) in enumerate(zip(replies, outcomes, strict=True)):
            due = max(episode, self._stream.feedback_episode(outcome.sample, episode))
            self._waiting[due].append(Served(reply, outcome, place=f"{episode}/{place}"))
            if outcome.correct is False and outcome.sample.judged:
                self._errors[due].append(outcome.sample)
        self._traffic.add(outcomes)

    def _feedback_on(self, served: Served) -> Feedback:
        """Return the stream's feedback on a reply, with that reply and the verdict on it."""
        reply, sample = served.reply, served.outcome.sample
        rng = Random(f"{self._config.seed}/feedback/{served.place}")
        feedback = self._stream.feedback(reply.id, served.outcome, rng)
        if feedback.is_empty:
            return feedback
        # A user who gives other answers, as by mistake, would not share the verdict.
        if sample.judged and feedback.answers == sample.answers and feedback.scorer == sample.scorer:
            feedback = replace(feedback, verdict=served.outcome.correct)
        return replace(feedback, query=reply.query, reply=reply.answer.text, version=reply.version)

    def _next_served(self) -> list[Sample]:
        """Return the next episode's samples, with the answers that are right in it."""
        served = []
        for drawn in self._next_samples():
            sample = self._stream.truth(drawn, self._episode + 1)
            if sample is not drawn:
                self._originals[id(sample)] = drawn
            served.append(sample)
        return served

    def _truth(self, sample: Sample, episode: int) -> Sample:
        return self._stream.truth(self._originals.get(id(sample), sample), episode)

    def _next_samples(self) -> Sequence[Sample]:
        return self._stream.episodes[self._episode] if self._stream.serves else []


def _flag(cell: Any) -> bool | None:
    """Return a table's cell as a boolean, or None if it is empty, which pandas may write as NaN."""
    return bool(cell) if cell in (True, False) else None
