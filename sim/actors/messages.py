"""What the simulator, the server and the loop tell each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sim.metrics import Metrics
from strategies import Example


@dataclass(frozen=True)
class Query:
    question: str
    context: str


@dataclass(frozen=True)
class Rating:
    """The server's answer in the dialogue task, whose queries are `Example`s."""

    loss: float
    """−log p of the whole target."""
    choice: int
    """The candidate that it takes: 0 is the true one."""


@dataclass(frozen=True)
class Answers:
    replies: list[Any]
    """Texts, or `Rating`s."""
    version: int
    seconds: float


@dataclass(frozen=True)
class Feedback:
    query: Query | Example
    answers: tuple[str, ...]
    correct: bool


@dataclass(frozen=True)
class Marks:
    metrics: Metrics
    held_out: dict[str, list[Any]]
    """Outcomes by test set. Each has a `row()`, and its part of a row `as_initial()`."""
    version: int
    measure: Callable[[str, Sequence[Any]], Metrics]
    """The metrics that a test set's outcomes give."""

    def on_first(self, size: int) -> Metrics:
        """The test sets' metrics, had the exam been of this smaller size."""
        each = (self.measure(name, outcomes[:size]) for name, outcomes in self.held_out.items())
        return {key: value for metrics in each for key, value in metrics.items()}
