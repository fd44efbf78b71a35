"""The scorers that a config can name."""

from sim.scorers.base import Scorer
from sim.scorers.graded import F1, Similarity
from sim.scorers.llm import LLM
from sim.scorers.matching import Choice, Contains, Exact, Label, Number, Squad, Strict, Text

SCORERS: dict[str, type[Scorer]] = {
    scorer.name: scorer
    for scorer in (Exact, Label, Text, Squad, Strict, Number, Contains, Choice, F1, Similarity, LLM)
}
