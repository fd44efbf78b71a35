"""Deciding whether two questions ask the same thing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from strategies.matching import english
from strategies.matching.differences import difference, substitutions
from strategies.matching.words import words_of
from strategies.texts import folded

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

VERIFIER = "cross-encoder/nli-deberta-v3-xsmall"
LEAST_ENTAILMENT = 0.5
"""How likely each of two questions must be to entail the other."""
MOST_VERIFIED = 3
"""How many stored questions the entailment model is asked about, for one query."""
SENTENCE_BREAK = re.compile(r"(?<=[^\W\d_]{3}[.?!])\s+|\s*\n\s*")


class TextModels(Protocol):
    """What both a `Learner` and a `ServedModel` can say about texts."""

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor: ...

    def encoder_reads(self, text: str, encoder: str) -> bool: ...

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]: ...


def first_same(question: str, stored: Iterable[str], verifier: str | None, models: TextModels) -> str | None:
    """Return the first of the `stored` questions that asks what `question` does, or None.

    Args:
        question: The query's text.
        stored: The candidates, the likeliest first.
        verifier: The entailment model. Without one, the two must have the same words in the same order.
        models: What runs that model.
    """
    if verifier is None:
        return next((text for text in stored if _have_same_words(question, text)), None)
    alike = (text for text in stored if not difference(question, text))
    for text in islice(alike, MOST_VERIFIED):
        if _have_same_words(question, text):
            return text
        if _is_english(question, text) and _entail_each_other(question, text, verifier, models):
            return text
    return None


def _have_same_words(first: str, second: str) -> bool:
    """Tell whether two questions differ only in punctuation, or in English articles and courtesies."""
    idle = english.ARTICLES | english.COURTESIES if _is_english(first, second) else frozenset()
    one, other = (
        [word.text for word in words_of(question) if word.is_name or word.text not in idle]
        for question in (first, second)
    )
    return bool(one) and one == other


def _is_english(*questions: str) -> bool:
    """Tell whether one of the questions is English, which is the only language that the rules know."""
    for words in filter(None, map(words_of, questions)):
        if words[0].text == "is" or any(word.text in english.MARKERS for word in words):
            return True
    return False


def _entail_each_other(first: str, second: str, verifier: str, models: TextModels) -> bool:
    """Tell whether each follows from the other. One way alone would let a narrower question through."""
    # Much shared text hides a difference, so the differing words and sentences must also pass alone.
    pairs = substitutions(first, second)
    rests = _without_shared_sentences(first, second), _without_shared_sentences(second, first)
    if all(rests):
        pairs.append(rests)
    pairs.append((first, second))
    both_ways = (pair for one, other in dict.fromkeys(pairs) for pair in ((one, other), (other, one)))
    return all(models.entailment([pair], verifier)[0] >= LEAST_ENTAILMENT for pair in both_ways)


def _without_shared_sentences(text: str, other: str) -> str:
    shared = set(map(folded, SENTENCE_BREAK.split(other)))
    return " ".join(part for part in SENTENCE_BREAK.split(text) if folded(part) not in shared)
