"""What the simulator, the server and the loop tell each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sim.data.records import FLAWS
from sim.metrics import Metrics
from sim.tasks.scoring import Scorer
from sim.wording import counted
from strategies import Episode, Example

if TYPE_CHECKING:  # It imports torch, which the simulator does without.
    from cluster.rank import Update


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
class Doubt:
    """An answer, and how near the model was to abstaining."""

    answer: str
    other: str
    """Its best answer that is not the abstention."""
    margin: float
    """log p(abstention) − log p(`other`); or under a policy, its score less its threshold."""


@dataclass(frozen=True)
class Answers:
    replies: list[Any]
    """Texts, or `Rating`s."""
    version: int
    seconds: float
    latencies: Sequence[float] = ()
    """For each query that the version had not answered before, the seconds of its batch."""


@dataclass(frozen=True)
class Feedback:
    """What the server is told of a query. Where nobody judges the answer, it gets None instead."""

    query: Query | Example
    answers: tuple[str, ...]
    correct: bool
    scorer: Scorer = "strict"


@dataclass(frozen=True)
class StreamFacts:
    """What a user should know of a stream before reading its figures."""

    repeats: int = 0
    unjudged: int = 0
    untrainable: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each flaw, the ids of the queries whose right answer has it."""

    def row(self) -> dict[str, Any]:
        return vars(self) | {"untrainable": {flaw: len(ids) for flaw, ids in self.untrainable.items()}}

    def warnings(self) -> Iterator[str]:
        if self.repeats:
            yield f"{self.repeats:,} queries of the stream are repeats, because their pool ran out."
        if self.unjudged:
            yield (
                f"The log gives no answer to {counted(self.unjudged, 'query', 'queries')}, which nothing is "
                "learned from. Accuracies are over the other queries, and are not those of all traffic."
            )
        for flaw, ids in self.untrainable.items():
            yield (
                f"For {counted(len(ids), 'query', 'queries')} (first: {ids[0]!r:.40}), {FLAWS[flaw]}. "
                "Such an error is never trained on, and counts as unfixed."
            )


@dataclass(frozen=True)
class Release:
    """How an update ended."""

    episode: int
    """The one after which it was decided on."""
    ended: int
    errors: int
    update: "Update"
    version: int
    """The one that serves from now on."""
    verdict: "Verdict | None"
    """The gate's, if there is one and it had new weights to judge."""
    retried: int = 0
    """How many of the updates just before it were refused, and left it their feedback."""

    @property
    def refused(self) -> bool:
        return self.verdict is not None and not self.verdict.passed

    def refusal(self) -> str:
        assert self.verdict
        accuracy, floor = self.verdict.accuracy, self.verdict.floor
        cause = (
            "training diverged"
            if accuracy is None
            else f"accuracy {accuracy:.1f} on {self.verdict.kind} questions, where it needs {floor:.1f}"
        )
        return f"The gate refused the update of episode {self.episode}: {cause}."

    def row(self) -> dict[str, Any]:
        update = self.update
        row = {"episode": self.episode, "ended": self.ended, "errors": self.errors, "version": self.version}
        row |= {"refused": self.refused, "steps": update.steps, "tokens": update.tokens}
        gate = {f"gate_{name}": value for name, value in vars(self.verdict).items()} if self.verdict else {}
        return {**row, "seconds": update.seconds, **gate, **update.diagnostics}


@dataclass(frozen=True)
class Verdict:
    accuracy: float | None
    """None if training diverged."""
    floor: float
    kind: str
    """The kind of question on which the version came off worst."""

    @property
    def passed(self) -> bool:
        return self.accuracy is not None and round(self.accuracy - self.floor, 9) >= 0


@dataclass
class Backlog:
    """The feedback that the ranks have not had yet."""

    errors: list[Example] = field(default_factory=list)
    successes: list[Example] = field(default_factory=list)
    decided: Episode | None = None
    """An update that has not been begun."""
    journal: list[tuple[str, bool]] = field(default_factory=list)
    """For each episode, what the triggers saw, as 0s and 1s, and whether they were then reset."""
    unreleased: list[Episode] = field(default_factory=list)
    """The own feedback of the refused updates that will be tried again, and then of any that is under way."""


@dataclass(frozen=True)
class ServerState:
    version: int
    known: dict[str, str | Rating | Doubt]
    """Without it, a resumed run would batch its queries otherwise, and round otherwise."""
    backlog: Backlog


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
