"""SQuAD's exact match."""

import re
import string
from collections.abc import Sequence

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLE = re.compile(r"\b(a|an|the)\b")


def normalise(text: str) -> str:
    return " ".join(ARTICLE.sub(" ", text.lower().translate(NO_PUNCTUATION)).split())


def is_correct(prediction: str, answers: Sequence[str], abstention: str) -> bool:
    """With no `answers`, the question is unanswerable, and only the abstention is right."""
    return normalise(prediction) in map(normalise, answers or [abstention])
