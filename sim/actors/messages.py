"""What the simulator and the server tell each other. The server sees a label only as feedback."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    question: str
    context: str


@dataclass(frozen=True)
class Answers:
    texts: list[str]
    version: int
    seconds: float


@dataclass(frozen=True)
class Feedback:
    query: Query
    answers: tuple[str, ...]
    correct: bool
