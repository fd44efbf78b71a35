"""The simulator actor: it plays the users who ask questions, holds every label and keeps the score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from sim.actors.messages import Answers, Feedback, Marks, Query
from sim.config.schema import Config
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

    def row(self) -> dict[str, Any]:
        return vars(self.item) | {
            "prediction": self.prediction,
            "correct": self.correct,
            "abstained": self.abstained,
        }

    def as_initial(self) -> dict[str, Any]:
        return {"initial_prediction": self.prediction, "initial_correct": self.correct}


def _measure(key: str, outcomes: Sequence[Outcome]) -> Metrics:
    return {key: percent([outcome.abstained if key == "far" else outcome.correct for outcome in outcomes])}


def _as_query(item: Item) -> Query:
    return Query(item.question, item.context)


class Simulator:
    def start(self, pool: StreamPool, held_out: Mapping[str, Sequence[Item]], config: Config) -> int:
        """Begin a new run, and return how many of its queries will be repeats."""
        self.held_out, self.seed, self.abstention = held_out, config.seed, config.model.abstention
        self.stream = draw_stream(pool, config.stream, config.seed)
        self.episode = 0
        self.served: list[Outcome] = []
        self.open_errors: list[Item] = []
        self.exam_sets: dict[str, Sequence[Item]] = {}
        return self.stream.repeats

    def emit(self) -> list[Query]:
        self.episode += 1
        return list(map(_as_query, self.stream.episodes[self.episode - 1]))

    def grade(self, answers: Answers) -> list[Outcome]:
        """How the episode that was last emitted went."""
        outcomes = list(map(self._judge, self.stream.episodes[self.episode - 1], answers.replies))
        self.served += outcomes
        self.open_errors += [outcome.item for outcome in outcomes if not outcome.correct]
        return outcomes

    def feedback(self) -> list[Feedback]:
        """On the episode that was last graded."""
        outcomes = self.served[-len(self.stream.episodes[self.episode - 1]) :]
        return [Feedback(_as_query(each.item), each.item.answers, each.correct) for each in outcomes]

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
        return [_as_query(item) for items in self.exam_sets.values() for item in items]

    def mark(self, answers: Answers) -> Marks:
        """The metrics of the exam that was last set."""
        texts = iter(answers.replies)
        outcomes = {
            key: [self._judge(item, next(texts)) for item in items] for key, items in self.exam_sets.items()
        }
        outcomes["csr"] = self.served
        metrics = {key: _measure(key, outcomes.get(key, []))[key] for key in METRICS}
        return Marks(metrics, {key: outcomes[key] for key in self.held_out}, answers.version, _measure)

    def catch_up(self, episode: int, predictions: Sequence[str]) -> None:
        """Go on after the update of `episode`, up to which the queries were given these answers."""
        asked = [item for items in self.stream.episodes[:episode] for item in items]
        self.episode, self.served = episode, list(map(self._judge, asked, predictions))

    def _judge(self, item: Item, prediction: str) -> Outcome:
        correct, abstained = (
            is_correct(prediction, answers, self.abstention) for answers in (item.answers, ())
        )
        return Outcome(item, prediction, correct, abstained)
