"""The scorer interface."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from cluster.errors import TrainingError
from strategies import plugin


class Scorer(plugin.Plugin):
    """A rule that compares a prediction with the right answers. It never sees the model."""

    class Options(plugin.Options):
        threshold: float = Field(1.0, gt=0, le=1)
        """The least score that counts as right."""

    def __init__(self, options: Any = None) -> None:
        self.options = options or self.Options()

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        """Return a score from 0 to 1. There is at least one answer, and any of them is right."""
        raise NotImplementedError("a scorer must define score")

    def accepts(self, prediction: str, answers: Sequence[str]) -> bool:
        """Tell whether `prediction` counts as right."""
        if not 0 <= (score := self.score(prediction, answers)) <= 1:
            raise TrainingError(f"the scorer '{self.name}' returned {score!r}; a score is from 0 to 1")
        return bool(score >= getattr(self.options, "threshold", 1))
