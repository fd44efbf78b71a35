"""The scorer interface."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, SupportsFloat

from pydantic import Field

from cluster.errors import TrainingError
from sim.models.ledger import Ledger
from strategies import Query, plugin


@dataclass(frozen=True)
class Case:
    """A prediction to be scored, with its query and the right answers.

    Args:
        query: What the user asked.
        prediction: What the model replied.
        answers: The references, of which any is right. A scorer always gets at least one.
        scorer: The built-in scorer that the query's dataset is published with, if there is one.
        comment: What the user wrote about an earlier reply to the query, if anything.
    """

    query: Query
    prediction: str
    answers: Sequence[str]
    scorer: str | None = None
    comment: str | None = None


@dataclass(frozen=True)
class Duel:
    """Two replies to one query, and what the user wrote about an earlier reply to it, if anything."""

    query: Query
    reply: str
    rival: str
    comment: str | None = None


class Scorer(plugin.Plugin):
    """A rule that compares predictions with the right answers. It never sees the model.

    Define `score` for a rule over two texts. Define `score_batch` in its place to see the queries, to
    score many predictions in one call, or to say "cannot tell".

    Args:
        options: An instance of the class's `Options`, or None for their defaults.

    Example:
        >>> class SameStart(Scorer):
        ...     def score(self, prediction, answers):
        ...         return any(prediction[:3] == answer[:3] for answer in answers)
        >>> SameStart().score_batch([Case(Query("Capital of Norway?"), "Oslo.", ["Oslo"])])
        [1.0]
    """

    needs_no_reference: ClassVar[bool] = False
    """Whether it defines `approve` and `prefer`. A log's replies are then compared by wins and losses."""

    class Options(plugin.Options):
        threshold: float = Field(1.0, gt=0, le=1)
        """The least score that counts as right."""

    def __init__(self, options: Any = None) -> None:
        self.options: Any = options or self.Options()

    def check(self) -> None:
        """Raise an `InputError` if it cannot score. Called once, before a run starts."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        """Return one prediction's score, from 0 to 1.

        Args:
            prediction: What the model replied.
            answers: The references, of which any is right. There is at least one.
        """
        raise NotImplementedError("a scorer must define score or score_batch")

    def score_batch(self, cases: Sequence[Case]) -> Sequence[float | None]:
        """Return a score from 0 to 1 for each case, in order, or None where it cannot tell.

        A prediction with None is neither right nor wrong, and no accuracy counts it.

        Args:
            cases: At least one prediction, each with its query and references.
        """
        # A None from `score` is refused, since it is most often a forgotten `return`.
        return [_checked(self, self.score(case.prediction, case.answers)) for case in cases]

    def approve(self, cases: Sequence[Case]) -> Sequence[bool | None]:
        """Tell whether each prediction is good by itself, or return None where it cannot tell.

        Args:
            cases: The predictions, each with its query and without answers.
        """
        raise NotImplementedError("a scorer that needs no reference must define approve")

    def prefer(self, duels: Sequence[Duel]) -> Sequence[int | None]:
        """Return 1 where `reply` is better, −1 where `rival` is, 0 for a tie, and None if it cannot tell.

        Args:
            duels: The pairs of replies.
        """
        raise NotImplementedError("a scorer that needs no reference must define prefer")

    @property
    def endpoint(self) -> str | None:
        """The URL of the server that it asks, if there is one."""
        return None

    def use_ledger(self, ledger: Ledger) -> None:
        """Count and cache its requests to that server from now on.

        Args:
            ledger: The ledger of the command's results.
        """

    def passing_score(self) -> float:
        """Return the least score that counts as right. By default, it is the option `threshold`."""
        return float(getattr(self.options, "threshold", 1))

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> type["Scorer"]:
        """Return a scorer class that has the function's name.

        Args:
            function: Called as `function(prediction, answers)`. It returns a boolean or a score.
        """
        # `function` is a member so that an exception in it is traced to its file.
        members = {"function": function, "score": lambda _, text, answers: function(text, list(answers))}
        return type(function.__name__, (cls,), members | {"__module__": function.__module__})


def checked_scores(scorer: Scorer, cases: Sequence[Case]) -> list[float | None]:
    """Return what `score_batch` does, or raise a `TrainingError` if that is not one score for each case."""
    returned = scorer.score_batch(cases)
    scores = list(returned) if isinstance(returned, Iterable) else []
    if len(scores) != len(cases):
        raise TrainingError(
            f"the scorer '{scorer.name}' returned {returned!r:.60} for a batch of {len(cases)}; "
            "score_batch returns a list with one score for each case"
        )
    return [None if score is None else _checked(scorer, score) for score in scores]


def _checked(scorer: Scorer, score: object) -> float:
    if not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
        raise TrainingError(f"the scorer '{scorer.name}' returned {score!r}; a score is from 0 to 1")
    return float(score)
