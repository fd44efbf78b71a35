"""Matching a query's subject and its relation with those of a stored question, by their words."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

TOKEN = re.compile(r"\w+|[^\w\s]")
MOST_TOKENS = 256
COMMON_SHARE = 0.02
"""A word in lower case that more of the stored questions have cannot begin or end a subject."""

Words = tuple[str, ...]


class Wording(NamedTuple):
    """What a question says before its subject, and after it."""

    before: Words
    after: Words

    def __str__(self) -> str:
        return " ".join((*self.before, "x", *self.after))


class Vocabulary:
    """The words of the stored questions. The fewer questions have a word, the more it says of a subject."""

    def __init__(self, questions: Mapping[int, str]) -> None:
        self._questions = questions
        self._words = {entry: _words(question) for entry, question in questions.items()}
        self._counts = Counter(word for words in self._words.values() for word in set(words))

    def overlap(self, question: str, entry: int) -> float:
        """Return the share of an entry's words that `question` has too, each weighted by its rarity."""
        asked = set(_words(question))
        stored = sorted(set(self._words[entry]))
        shared = [word for word in stored if word in asked]
        return sum(map(self._rarity, shared)) / (sum(map(self._rarity, stored)) or 1)

    def wordings(self, question: str, entry: int) -> tuple[Wording, Wording]:
        """Return the wordings of `question` and of an entry, around the rarest run of words in both."""
        asked, stored = _words(question), self._words[entry]
        spelt = TOKEN.findall(self._questions[entry])
        runs = SequenceMatcher(None, asked, stored, autojunk=False).get_matching_blocks()
        rarest = max(runs, key=lambda run: sum(map(self._rarity, stored[run.b : run.b + run.size])))
        in_asked, in_stored, size = rarest
        common_count = max(1, COMMON_SHARE * len(self._words))

        def is_common(place: int) -> bool:
            return not spelt[place].istitle() and self._counts[stored[place]] > common_count

        while size > 1 and is_common(in_stored):
            in_asked, in_stored, size = in_asked + 1, in_stored + 1, size - 1
        while size > 1 and is_common(in_stored + size - 1):
            size -= 1
        sentence = max((place + 1 for place in range(in_asked) if asked[place] in ".!"), default=0)
        return (
            Wording(asked[sentence:in_asked], asked[in_asked + size :]),
            Wording(stored[:in_stored], stored[in_stored + size :]),
        )

    def worded(self, wording: Wording) -> Iterator[int]:
        """Yield the entries that ask the same about other subjects."""
        before, after = wording
        for entry, words in self._words.items() if before or after else ():
            if words[: len(before)] == before and words[len(words) - len(after) :] == after:
                yield entry

    def _rarity(self, word: str) -> float:
        return word[0].isalnum() / self._counts[word]


def _words(text: str) -> Words:
    return tuple(word.casefold() for word in TOKEN.findall(text)[:MOST_TOKENS])
