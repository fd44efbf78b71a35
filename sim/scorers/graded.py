"""Scorers that say how near a prediction is. A threshold decides what counts as an error."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from sim.config.schema import located_model
from sim.scorers.base import Scorer
from sim.scorers.matching import Text
from sim.scorers.normalise import UNSPACED, folded

PUNCTUATION = r"""\s.,;:!?'"()\[\]{}*_\-。、¿¡"""
WORD = re.compile(rf"[{UNSPACED}]|(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[^\d{PUNCTUATION}{UNSPACED}]+(?:'\w+)?")


class F1(Scorer):
    """Score the harmonic mean of the precision and the recall of the prediction's words."""

    class Options(Scorer.Options):
        threshold: float = Field(0.5, gt=0, le=1)
        """The least score that counts as right."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        if Text().score(prediction, answers):
            return 1.0
        own = _words(prediction)
        return max(
            2 * (own & other).total() / (own.total() + other.total() or 1) for other in map(_words, answers)
        )


class Similarity(Scorer):
    """Score the cosine between a sentence encoder's embeddings."""

    class Options(Scorer.Options):
        threshold: float = Field(0.8, gt=0, le=1)
        """The least score that counts as right."""
        model: Annotated[str, AfterValidator(located_model)] = "sentence-transformers/all-MiniLM-L6-v2"
        """The encoder, which must pool by the mean: a hub name, or a folder that every node has."""

    options: Options

    def check(self) -> None:
        self.score("one", ["another"])

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        if not prediction.strip() or Text().score(prediction, answers):
            return bool(prediction.strip())
        from sim.models.sentences import embeddings  # Checking a config should not wait for torch.

        # Each text goes through alone, so that its embedding does not depend on a batch.
        own, *others = (
            embeddings(self.options.model, [text], "similarity.model")[0] for text in (prediction, *answers)
        )
        return min(1.0, max(0.0, *(float(own @ other) for other in others)))


def _words(text: str) -> Counter[str]:
    return Counter(WORD.findall(folded(text)))
