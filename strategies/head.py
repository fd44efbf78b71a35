"""The responder of `refit`: a linear head on f_0's embedding, n-grams and probabilities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from strategies.encodings import ABSTENTION, Encodings
from strategies.responder import Answer, Query, Responder, ServedModel
from strategies.sampling import choose_label
from strategies.state import savable
from strategies.svm import Features

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

UNHEARD_OF = math.log(1e-9)
"""The log-probability of the abstention in a model that has no row for it."""


@savable
@dataclass(frozen=True)
class Vocabulary:
    """The n-grams that a head reads, with their inverse document frequencies."""

    ngrams: Tensor
    """Their keys, in rising order."""
    idf: Tensor

    @classmethod
    def of(cls, texts: Encodings, most: int) -> Vocabulary:
        """Return the `most` frequent n-grams of these distinct texts.

        One that is in a single text is left out, or that text could be pieced together from a shipped model.
        """
        ngrams, counts = texts.ngrams.unique(return_counts=True)
        ngrams, counts = ngrams[counts > 1], counts[counts > 1]
        kept = counts.argsort(descending=True, stable=True)[:most].sort().values
        return cls(ngrams[kept], 1 + ((1 + len(texts)) / (1 + counts[kept])).log())

    def find(self, ngrams: Tensor) -> tuple[Tensor, Tensor]:
        """Tell which of these n-grams it has, and return the places of those."""
        import torch

        places = torch.searchsorted(self.ngrams, ngrams)
        is_known = places < len(self.ngrams)
        is_known[is_known.clone()] = self.ngrams[places[is_known]] == ngrams[is_known]
        return is_known, places[is_known]

    def features(self, texts: Encodings, dense: Tensor, length: float = 1.0) -> Features:
        """Return `dense`, and beside it each text's TF-IDF vector, scaled to this `length`."""
        is_known, columns = self.find(texts.ngrams)
        rows, values = texts.ngram_rows[is_known], self.idf[columns]
        norms = values.new_zeros(len(texts)).index_add_(0, rows, values.square()).sqrt()
        return Features(dense, rows, columns, length * values / norms[rows], len(self.ngrams))


@savable
@dataclass(frozen=True)
class Head(Responder):
    """A classifier that answers in f_0's place. The softmax of its `logits` is calibrated."""

    needs_base_model = hides_weights = True

    labels: tuple[str, ...]
    """f_0's labels, and then the new ones."""
    vocabulary: Vocabulary
    weights: Tensor
    """A row for each number of the embedding and then for each n-gram, and a column for each label."""
    biases: Tensor
    trust: Tensor
    """The weight of f_0's probability in the score of each of its labels."""
    temperature: float = 1.0

    def scores(self, texts: Encodings) -> Tensor:
        """Return each text's score for each label: about 1 for a right one, and −1 for a wrong one."""
        scores = self.vocabulary.features(texts, texts.embeddings).times(self.weights) + self.biases
        scores[:, : len(self.trust)] += self.trust * texts.probabilities
        return scores

    def logits(self, texts: Encodings) -> Tensor:
        """Return each text's logit for each label."""
        return self.scores(texts) / self.temperature

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        names = [label or model.abstention for label in self.labels]
        abstention = self.labels.index(ABSTENTION) if ABSTENTION in self.labels else None
        logits = self.logits(model.encodings(queries))
        answers = label_answers(logits, names, abstention)
        for row, query in enumerate(queries):
            if query.sampling:
                label = choose_label(logits[row], names, query.sampling)
                answers[row] = Answer(label.text, tokens=(label,))
        return answers


def label_answers(logits: Tensor, labels: Sequence[str], abstention: int | None) -> list[Answer]:
    """Return each row's likeliest label, with how near it came to the one in the column `abstention`."""
    others = logits.double().log_softmax(1)
    abstaining = others.new_full((len(others),), UNHEARD_OF)
    if abstention is not None:
        abstaining = others[:, abstention].clone()
        others[:, abstention] = UNHEARD_OF
    margins = (abstaining - others.amax(1)).tolist()
    best, best_other = logits.argmax(1).tolist(), others.argmax(1).tolist()
    return [
        Answer(labels[column], margin, labels[other])
        for column, margin, other in zip(best, margins, best_other, strict=True)
    ]
