"""The scorer interface."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

from pydantic import Field

from cluster.errors import TrainingError
from strategies import Query, plugin


@dataclass(frozen=True)
class Case:
    """A prediction to be scored, with its query and the right answers.

    Args:
        query: What the user asked.
        prediction: What the model replied.
        answers: The references, of which any is right. A scorer always gets at least one.
        scorer: The built-in scorer that the query's dataset is published with, if there is one.
    """

    query: Query
    prediction: str
    answers: Sequence[str]
    scorer: str | None = None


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
