"""The scorers that a config can name."""

from collections.abc import Sequence

from sim.scorers.base import Scorer
from sim.scorers.normalise import normalise, normalise_strictly


class Exact(Scorer):
    """Accept only a right answer as it is spelt."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return prediction in answers


class Squad(Scorer):
    """Match as SQuAD does, without case, punctuation, articles or extra spaces."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return normalise(prediction) in map(normalise, answers)


class Strict(Scorer):
    """Match as SQuAD does, but keep signs, decimal points and symbols, and never match an empty text."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return bool(prediction.strip()) and normalise_strictly(prediction) in map(normalise_strictly, answers)


SCORERS: dict[str, type[Scorer]] = {scorer.name: scorer for scorer in (Exact, Squad, Strict)}
