"""The scorer interface."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

from pydantic import Field

from cluster.errors import TrainingError
from strategies import plugin


class Scorer(plugin.Plugin):
    """A rule that compares a prediction with the right answers. It never sees the model."""

    class Options(plugin.Options):
        threshold: float = Field(1.0, gt=0, le=1)
        """The least score that counts as right."""

    def __init__(self, options: Any = None) -> None:
        self.options: Any = options or self.Options()

    def check(self) -> None:
        """Raise an `InputError` if it cannot score. This is called once, before a run starts."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        """Return a score from 0 to 1. There is at least one answer, and any of them is right."""
        raise NotImplementedError("a scorer must define score")

    def checked_score(self, prediction: str, answers: Sequence[str]) -> float:
        """Return what `score` does, or raise if that is no number from 0 to 1."""
        score = self.score(prediction, answers)
        if not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
            raise TrainingError(f"the scorer '{self.name}' returned {score!r}; a score is from 0 to 1")
        return float(score)

    def accepts(self, prediction: str, answers: Sequence[str]) -> bool:
        """Tell whether `prediction` counts as right."""
        return self.checked_score(prediction, answers) >= getattr(self.options, "threshold", 1)

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> type["Scorer"]:
        """Return a scorer that calls `function(prediction, answers)`, and has its name."""
        # `function` is a member so that an exception in it is traced to its file.
        members = {"function": function, "score": lambda _, text, answers: function(text, list(answers))}
        return type(function.__name__, (cls,), members | {"__module__": function.__module__})
