"""The simulator actor: it plays the users, holds every label and keeps the score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from sim.actors.messages import Answers, Feedback, Query
from sim.config.schema import StreamConfig
from sim.data.pools import StreamPool
from sim.data.records import Item
from sim.data.stream import draw_stream
from sim.metrics import METRICS, Metrics, percent
from sim.tasks.scoring import is_correct

SEEN_KINDS = {"ekr": "unanswerable", "okr": "ood"}


@dataclass(frozen=True)
class Outcome:
    item: Item
    prediction: str
    correct: bool
    abstained: bool

    def feedback(self) -> Feedback:
        return Feedback(as_query(self.item), self.item.answers, self.correct)

    def row(self) -> dict[str, Any]:
        return vars(self.item) | {
            "prediction": self.prediction,
            "correct": self.correct,
            "abstained": self.abstained,
        }


@dataclass(frozen=True)
class Marks:
    metrics: Metrics
    held_out: dict[str, list[Outcome]]
    version: int

    def on_first(self, size: int) -> Metrics:
        """The test sets' metrics, had the exam been of this smaller size."""
        return {key: _metric(key, outcomes[:size]) for key, outcomes in self.held_out.items()}


def _metric(key: str, outcomes: Sequence[Outcome]) -> float | None:
    return percent([outcome.abstained if key == "far" else outcome.correct for outcome in outcomes])


def as_query(item: Item) -> Query:
    return Query(item.question, item.context)


class Simulator:
    def start(
        self,
        pool: StreamPool,
        held_out: Mapping[str, Sequence[Item]],
        stream: StreamConfig,
        seed: int,
        abstention: str,
    ) -> int:
        """Begin a new run, and return how many of its queries will be repeats."""
        self.held_out, self.seed, self.abstention = held_out, seed, abstention
        self.stream = draw_stream(pool, stream, seed)
        self.episode = 0
        self.served: list[Outcome] = []
        self.open_errors: list[Item] = []
        self.exam_sets: dict[str, Sequence[Item]] = {}
        return self.stream.repeats

    def emit(self) -> list[Query]:
        self.episode += 1
        return list(map(as_query, self.stream.episodes[self.episode - 1]))

    def grade(self, answers: Answers) -> list[Outcome]:
        """How the episode that was last emitted went."""
        outcomes = list(map(self._judge, self.stream.episodes[self.episode - 1], answers.texts))
        self.served += outcomes
        self.open_errors += [outcome.item for outcome in outcomes if not outcome.correct]
        return outcomes

    def set_exam(self, after_update: bool, size: int) -> list[Query]:
        """The errors that an update has just had, and up to `size` queries for each other metric."""
        self.exam_sets = {key: items[:size] for key, items in self.held_out.items()}
        for key, kind in SEEN_KINDS.items():
            seen = [outcome.item for outcome in self.served if outcome.item.kind == kind]
            self.exam_sets[key] = Random(f"{self.seed}/{key}/{self.episode}").sample(
                seen, min(size, len(seen))
            )
        if after_update:
            self.exam_sets["efr"], self.open_errors = self.open_errors, []
        return [as_query(item) for items in self.exam_sets.values() for item in items]

    def mark(self, answers: Answers) -> Marks:
        """The metrics of the exam that was last set."""
        texts = iter(answers.texts)
        outcomes = {
            key: [self._judge(item, next(texts)) for item in items] for key, items in self.exam_sets.items()
        }
        outcomes["csr"] = self.served
        metrics = {key: _metric(key, outcomes.get(key, [])) for key in METRICS}
        return Marks(metrics, {key: outcomes[key] for key in self.held_out}, answers.version)

    def catch_up(self, episode: int, predictions: Sequence[str]) -> None:
        """Go on after the update of `episode`, up to which the queries were given these answers."""
        asked = [item for items in self.stream.episodes[:episode] for item in items]
        self.episode, self.served = episode, list(map(self._judge, asked, predictions))

    def _judge(self, item: Item, prediction: str) -> Outcome:
        correct, abstained = (
            is_correct(prediction, answers, self.abstention) for answers in (item.answers, ())
        )
        return Outcome(item, prediction, correct, abstained)
