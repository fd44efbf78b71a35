"""The simulator actor of the dialogue task. An episode is an epoch: its feedback is every training turn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from cluster.errors import DivergedError
from sim.actors.messages import Answers, Feedback, Marks, Rating, StreamFacts
from sim.config.schema import Config
from sim.data.dialogue.encoding import Sample
from sim.metrics import DIALOGUE, Metrics, percent
from strategies import Example

LARGEST_LOSS = 200
"""Of a token, on average. Beyond it, the variance of perplexities would overflow."""


@dataclass(frozen=True)
class Rated:
    sample: Sample
    rating: Rating

    def row(self) -> dict[str, Any]:
        passage = self.sample.passage
        row = {"id": passage.id, "source": passage.source, "tokens": len(self.sample.example.targets)}
        if self.sample.candidates:
            row |= {"persona": passage.persona, "history": passage.history, "reply": passage.text}
        return row | self._result()

    def as_initial(self) -> dict[str, Any]:
        return {f"initial_{name}": value for name, value in self._result().items()}

    def _result(self) -> dict[str, Any]:
        choice, candidates = self.rating.choice, self.sample.candidates
        chosen = {"prediction": candidates[choice], "correct": choice == 0} if candidates else {}
        return {"loss": self.rating.loss, **chosen}


def _measure(name: str, outcomes: Sequence[Rated]) -> Metrics:
    tokens = sum(len(each.sample.example.targets) for each in outcomes)
    loss = sum(each.rating.loss for each in outcomes)
    perplexity = math.exp(min(loss / tokens, LARGEST_LOSS)) if tokens else None
    if name == "web":
        return {"web_ppl": perplexity}
    return {"choice_acc": percent([each.rating.choice == 0 for each in outcomes]), "reply_ppl": perplexity}


class DialogueSimulator:
    """It has the methods of `Simulator`. No query is served live, so `emit` and `grade` give nothing."""

    def start(
        self, pool: Sequence[Sample], held_out: Mapping[str, Sequence[Sample]], config: Config
    ) -> StreamFacts:
        self.held_out = held_out
        self.turns = Random(f"{config.seed}/turns").sample(pool, min(config.stream.size, len(pool)))
        return StreamFacts()

    def emit(self) -> list[Example]:
        return []

    def grade(self, answers: Answers) -> list[Any]:
        return []

    def feedback(self) -> list[Feedback]:
        return [Feedback(turn.example, turn.example.answers, correct=False) for turn in self.turns]

    def set_exam(self, update: int | None, size: int, retried: int = 0) -> list[Example]:
        self.exam_sets = {name: samples[:size] for name, samples in self.held_out.items()}
        return [sample.example for samples in self.exam_sets.values() for sample in samples]

    def mark(self, answers: Answers) -> Marks:
        if not all(math.isfinite(rating.loss) for rating in answers.replies):
            raise DivergedError("the loss on held-out text is not finite")
        ratings = iter(answers.replies)
        outcomes = {
            name: [Rated(sample, next(ratings)) for sample in samples]
            for name, samples in self.exam_sets.items()
        }
        metrics = _measure("dialogue", outcomes["dialogue"]) | _measure("web", outcomes["web"])
        return Marks({key: metrics[key] for key in DIALOGUE.meanings}, outcomes, answers.version, _measure)

    def catch_up(self, predictions: Sequence[str], updates: Sequence[int]) -> None:
        """Every epoch is alike."""
