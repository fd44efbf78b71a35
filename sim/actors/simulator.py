"""The simulator actor: it plays the users who ask questions, holds every label and keeps the score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import Any

from sim.actors.feedback import Reporters
from sim.actors.messages import Answers, Doubt, Feedback, Marks, Query, StreamFacts
from sim.config.schema import Config
from sim.data.pools import StreamPool
from sim.data.records import KINDS, Item
from sim.data.stream import draw_stream
from sim.metrics import METRICS, Metrics, percent
from sim.tasks.scoring import is_correct

SEEN_KINDS = {"ekr": "unanswerable", "okr": "ood"}
ITEM_COLUMNS = ("id", "kind", "source", "question", "context", "answers")


@dataclass(frozen=True)
class Outcome:
    item: Item
    prediction: str
    correct: bool | None
    """None if the query is unjudged."""
    abstained: bool

    def row(self) -> dict[str, Any]:
        row = {name: getattr(self.item, name) for name in ITEM_COLUMNS}
        row |= {"prediction": self.prediction, "correct": self.correct, "abstained": self.abstained}
        return row | ({"untrainable": self.item.flaw} if self.item.flaw else {})

    def as_initial(self) -> dict[str, Any]:
        return {"initial_prediction": self.prediction, "initial_correct": self.correct}


def _measure(key: str, outcomes: Sequence[Outcome]) -> Metrics:
    return {key: percent([each.abstained if key == "far" else bool(each.correct) for each in outcomes])}


def _as_query(item: Item) -> Query:
    return Query(item.question, item.context)


class Simulator:
    def start(self, pool: StreamPool, held_out: Mapping[str, Sequence[Item]], config: Config) -> StreamFacts:
        """Begin a new run."""
        self.held_out, self.seed, self.abstention = held_out, config.seed, config.model.abstention
        self.test_size = config.eval.size
        self.stream = draw_stream(pool, config.stream, config.seed)
        self.reporters, self.delay = Reporters(self.stream.episodes, config), config.feedback.delay
        self.served: list[list[Outcome]] = []
        self.seen: dict[str, list[Item]] = {kind: [] for kind in KINDS}
        self.right = 0
        self.updates = [0]
        """The episodes after which updates were decided on, after a 0."""
        self.exam_sets: dict[str, Sequence[Item]] = {}
        items = list(chain.from_iterable(self.stream.episodes))
        untrainable: dict[str, list[str]] = {}
        for item in items:
            if item.flaw:
                untrainable.setdefault(item.flaw, []).append(item.id)
        return StreamFacts(self.stream.repeats, sum(not item.judged for item in items), untrainable)

    def emit(self) -> list[Query]:
        return list(map(_as_query, self.stream.episodes[len(self.served)]))

    def grade(self, answers: Answers) -> list[Outcome]:
        """How the episode that was last emitted went."""
        outcomes = list(map(self._judge, self.stream.episodes[len(self.served)], answers.replies))
        self.served.append(outcomes)
        for outcome in outcomes:
            if outcome.correct is not None:
                self.seen[outcome.item.kind].append(outcome.item)
                self.right += outcome.correct
        return outcomes

    def feedback(self) -> list[Feedback | None]:
        """What arrives after the episode that was last graded."""
        episode = len(self.served) - self.delay
        outcomes = enumerate(self.served[episode - 1] if episode > 0 else [])
        return [self.reporters.report(each.item, each.prediction, episode, place) for place, each in outcomes]

    def set_exam(self, update: int | None, size: int, retried: int = 0) -> list[Query]:
        """Return up to `size` queries a metric, and the true errors behind the update of episode `update`.

        That update also had the feedback of the `retried` ones before it.
        """
        self.exam_sets = {key: items[:size] for key, items in self.held_out.items()}
        for key, kind in SEEN_KINDS.items():
            rng, seen = Random(f"{self.seed}/{key}/{len(self.served)}"), self.seen[kind]
            self.exam_sets[key] = rng.sample(seen, min(size, len(seen)))
        if update:
            first, last = (max(0, episode - self.delay) for episode in (self.updates[-1 - retried], update))
            self.updates.append(update)
            outcomes = chain.from_iterable(self.served[first:last])
            self.exam_sets["efr"] = [outcome.item for outcome in outcomes if outcome.correct is False]
        return [_as_query(item) for items in self.exam_sets.values() for item in items]

    def mark(self, answers: Answers) -> Marks:
        """The metrics of the exam that was last set."""
        texts = iter(answers.replies)
        outcomes = {
            key: [self._judge(item, next(texts)) for item in items] for key, items in self.exam_sets.items()
        }
        metrics = {key: _measure(key, outcomes.get(key, []))[key] for key in METRICS}
        if judged := sum(map(len, self.seen.values())):
            metrics["csr"] = 100 * self.right / judged
        return Marks(metrics, {key: outcomes[key] for key in self.held_out}, answers.version, _measure)

    def frontier_exam(self) -> list[Query]:
        return [_as_query(item) for _, item in self._on_frontier()]

    def mark_frontier(self, doubts: Sequence[Doubt]) -> list[dict[str, Any]]:
        """A row for each question of `frontier_exam`."""
        return [
            {
                "set": key,
                "id": item.id,
                "source": item.source,
                "answerable": bool(item.answers),
                "margin": doubt.margin,
                "other": doubt.other,
                "other_correct": self._judge(item, doubt.other).correct,
            }
            for (key, item), doubt in zip(self._on_frontier(), doubts, strict=True)
        ]

    def catch_up(self, predictions: Sequence[str], updates: Sequence[int]) -> None:
        """Go on from the episodes that were given these answers, and from the updates of these episodes."""
        start = 0
        while start < len(predictions):
            start += len(self.grade(Answers(list(predictions[start : start + len(self.emit())]), 0, 0)))
        self.updates = [0, *updates]

    def _on_frontier(self) -> list[tuple[str, Item]]:
        return [(key, item) for key in ("ukr", "ekg", "far") for item in self.held_out[key][: self.test_size]]

    def _judge(self, item: Item, prediction: str) -> Outcome:
        correct, abstained = (
            is_correct(prediction, answers, self.abstention, item.scorer) for answers in (item.answers, ())
        )
        return Outcome(item, prediction, correct if item.judged else None, abstained)
