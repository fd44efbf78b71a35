"""The metric interface, and the evaluation from which a metric is computed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, NamedTuple

from sim.core.samples import Outcome, Sample
from sim.metrics.scorecard import MetricDefinition, Metrics, Role
from strategies.plugin import Plugin


class Source(NamedTuple):
    """A file, dataset or domain, in one of the roles `upstream`, `evolving` and `ood`."""

    name: str
    role: str

    @classmethod
    def of(cls, sample: Sample) -> "Source":
        return cls(sample.source, sample.kind if sample.kind in ("upstream", "ood") else "evolving")


@dataclass
class Traffic:
    """The queries that have been served so far."""

    episodes: list[list[Outcome]] = field(default_factory=list)
    seen: dict[str | None, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    """The judged samples, by kind."""
    right: int = 0
    """How many of those were answered rightly."""
    update_errors: Sequence[Sample] = ()
    """The errors behind the update that has just ended, if one has."""
    last_major: dict[Source, int] = field(default_factory=dict)
    """For each source, the last episode in which it had more OOD queries than any other."""

    def add(self, outcomes: list[Outcome]) -> None:
        """Take in one more episode."""
        self.episodes.append(outcomes)
        ood = Counter(Source.of(outcome.sample) for outcome in outcomes if outcome.sample.kind == "ood")
        self.last_major |= {source: len(self.episodes) for source, _ in ood.most_common(1)}
        for outcome in outcomes:
            if outcome.correct is not None:
                self.seen[outcome.sample.kind].append(outcome.sample)
                self.right += outcome.correct


@dataclass(frozen=True)
class Evaluation:
    """How the live version answered, after one episode.

    Args:
        episode: The episode's number, which is 0 before the first.
        sets: The task's test sets by name, and under each metric's key the samples that it selected.
        traffic: The queries that have been served so far.
        initial: f_0's outcomes on the test sets, in the same order. An interim evaluation may ask fewer.
        earlier: The metrics after each earlier episode, from episode 0.
        by_source: The accuracy on each source, by episode, at every evaluation up to and with this one.
    """

    episode: int
    sets: Mapping[str, Sequence[Outcome]]
    traffic: Traffic
    initial: Mapping[str, Sequence[Outcome]]
    earlier: Sequence[Metrics]
    by_source: Mapping[int, Mapping[Source, float]] = field(default_factory=dict)


class Metric(Plugin):
    """One figure of an evaluation. Its `name` is its key in every table.

    A subclass defines `compute`, and sets the class attributes that say how tables and charts show it.

    Args:
        options: An instance of the class's `Options`, or None for their defaults.

    Example:
        >>> class Refusals(Metric):
        ...     test_set = "ukr"
        ...     lower_is_better = True
        ...
        ...     def compute(self, evaluation):
        ...         return percent(outcome.abstained for outcome in evaluation.sets["ukr"])
        >>> Refusals.definition().key
        'refusals'
    """

    title: ClassVar[str] = ""
    """Its plain name, in two or three words, as it stands within a sentence. By default, it is the key."""
    meaning: ClassVar[str] = ""
    """The words beside it in a table. By default, they are the title."""
    unit: ClassVar[str] = "%"
    lower_is_better: ClassVar[bool] = False
    role: ClassVar[Role | None] = None
    """`learning` adds it to a sweep's score. The first with `forgetting` is what a sweep's budget limits."""
    test_set: ClassVar[str | None] = None
    """The set that it reads, by default what `select` chose. While that is empty, the value is None."""
    averaged: ClassVar[bool] = False
    """Whether runs are compared by its mean over the episodes, and not by its last value."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "select" in vars(cls) and cls.test_set is None:
            cls.test_set = cls.name

    def __init__(self, options: Any = None) -> None:
        self.options = options or self.Options()

    def select(self, traffic: Traffic, size: int, rng: Random) -> Sequence[Sample]:
        """Choose served samples to ask again. Their outcomes are then in `sets`, under the metric's name.

        Args:
            traffic: The queries that have been served so far.
            size: The cap on a test set, or 0 between evaluations.
            rng: The only source of random choices.
        """
        return ()

    def compute(self, evaluation: Evaluation) -> float | None:
        """Return its value, or None if the evaluation cannot tell.

        Args:
            evaluation: The answers after one episode.
        """
        raise NotImplementedError("a metric must define compute")

    def count(self, evaluation: Evaluation) -> int:
        """Return how many queries its value rests on, or 0 if that cannot be said.

        Args:
            evaluation: The one that `compute` was given.
        """
        outcomes = evaluation.sets.get(self.test_set or "", ())
        return sum(outcome.correct is not None for outcome in outcomes) or len(outcomes)

    @classmethod
    def definition(cls) -> MetricDefinition:
        """Return what a run saves of it."""
        title = " ".join(cls.title.split()) or cls.name
        shared = {name: getattr(cls, name) for name in MetricDefinition.model_fields if name != "key"}
        return MetricDefinition(**shared | {"key": cls.name, "title": title, "meaning": cls.meaning or title})


def percent(flags: Iterable[object]) -> float | None:
    """Return the percentage of `flags` that are true, or None if there are none.

    Args:
        flags: Values that count as true or false.

    Example:
        >>> percent([True, False, False, False])
        25.0
    """
    counted = list(map(bool, flags))
    return 100 * sum(counted) / len(counted) if counted else None
