"""Scorers that say how near a prediction is. A threshold decides what counts as an error."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from sim.config.schema import located_model
from sim.scorers.base import Scorer
from sim.scorers.matching import Text
from sim.scorers.normalise import UNSPACED, folded
from strategies.matching.names import ENCODER
from strategies.matching.scale import COMMON, TEXTS, Scale

if TYPE_CHECKING:
    from sim.models.sentences import SentenceEncoder

USUAL_THRESHOLD = 0.8
"""The default threshold of `similarity`, on the common scale of cosines."""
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
        return max(_f1(_words(prediction), _words(answer)) for answer in answers)


class Similarity(Scorer):
    """Score the cosine between a sentence encoder's embeddings."""

    class Options(Scorer.Options):
        threshold: float | None = Field(None, gt=0, le=1)  # type: ignore[assignment]
        """The least cosine that counts as right; null for 0.8, or its equivalent under another encoder."""
        model: Annotated[str, AfterValidator(located_model)] = ENCODER
        """The sentence encoder: a hub name, or a folder that every node has."""

    options: Options

    def check(self) -> None:
        self.score("one", ["another"])

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        if not prediction.strip():
            return 0.0
        if Text().score(prediction, answers):
            return 1.0
        return min(1.0, max(0.0, *(self._similarity(prediction, answer) for answer in answers)))

    def passing_score(self) -> float:
        return self.threshold

    @cached_property
    def threshold(self) -> float:
        """The option of that name, or else the default's equivalent under this encoder."""
        if self.options.threshold is not None:
            return self.options.threshold
        return float(COMMON.converted(USUAL_THRESHOLD, to=Scale.fitted(self._encoder.embeddings(TEXTS))))

    @property
    def _encoder(self) -> "SentenceEncoder":
        from sim.models.sentences import sentence_encoder  # Checking a config should not wait for torch.

        return sentence_encoder(self.options.model, "similarity.model")

    def _similarity(self, prediction: str, answer: str) -> float:
        encoder = self._encoder
        # Each text goes through alone, so that its embedding does not depend on a batch.
        cosine = float(encoder.embeddings([prediction])[0] @ encoder.embeddings([answer])[0])
        if encoder.knows_script(prediction) and encoder.knows_script(answer):
            return cosine
        # To an encoder, all texts in a script that it lacks look alike.
        return min(cosine, F1().score(prediction, [answer]))


def _words(text: str) -> Counter[str]:
    return Counter(WORD.findall(folded(text)))


def _f1(predicted: Counter[str], wanted: Counter[str]) -> float:
    shared = (predicted & wanted).total()
    return 2 * shared / (predicted.total() + wanted.total()) if shared else 0.0
