"""Scorers for which a prediction is right or wrong."""

import re
from collections.abc import Sequence

from sim.core.indentation import indents, opens_indented, trimmed
from sim.scorers.base import Scorer
from sim.scorers.choices import chosen_options
from sim.scorers.normalise import (
    UNSPACED,
    folded,
    normalise,
    normalise_label,
    normalise_strictly,
    normalise_text,
)
from sim.scorers.numbers import ends_with, numbers_in


class Exact(Scorer):
    """Accept only a right answer as it is spelt."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return prediction in answers


class Label(Scorer):
    """Match labels, without case or outer spaces."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return normalise_label(prediction) in map(normalise_label, answers)


class Squad(Scorer):
    """Match as SQuAD does, without case, punctuation, articles or extra spaces."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return normalise(prediction) in map(normalise, answers)


class Strict(Scorer):
    """Match as SQuAD does, but keep signs, decimal points and symbols, and never match an empty text."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        # A span that is copied from a context may have any white space within it, but opens with none.
        answers = [text for text in answers if not opens_indented(text) or _is_indented_as(prediction, text)]
        return bool(prediction.strip()) and normalise_strictly(prediction) in map(normalise_strictly, answers)


class Text(Scorer):
    """Match whole texts, without case, extra spaces, enclosing quotes or final punctuation.

    The indentation of an answer of several lines counts.
    """

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        answers = [answer for answer in answers if _is_indented_as(prediction, answer)]
        return bool(prediction.strip()) and normalise_text(prediction) in map(normalise_text, answers)


class Contains(Scorer):
    """Accept a prediction in which a right answer stands as whole words, compared as `text` does."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        text = " ".join(folded(prediction).split())
        answers = [answer for answer in answers if _holds_indents_of(prediction, answer)]
        return any(
            answer and re.search(_as_whole_words(answer), text) for answer in map(normalise_text, answers)
        )


class Number(Scorer):
    """Compare values: the numbers in a right answer must be the last ones in the prediction."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        found = numbers_in(prediction)

        def matches(answer: str) -> bool:
            wanted = numbers_in(answer)
            return ends_with(found, wanted) if wanted else bool(Text().score(prediction, [answer]))

        return any(map(matches, answers))


class Choice(Scorer):
    """Compare the letters or numbers of the chosen options, as in `B`, `(b) Oslo` or `The answer is B.`"""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        chosen = chosen_options(prediction)
        return Text().score(prediction, answers) or (bool(chosen) and chosen in map(chosen_options, answers))


def _as_whole_words(answer: str) -> str:
    """Return a pattern for `answer` where it is no part of a longer word or number, such as -12 or C#."""
    letter = rf"[^\W{UNSPACED}]"
    before = rf"(?<!{letter})(?<!\w')" if re.match(letter, answer[0]) else ""
    after = rf"(?!{letter}|[#+](?!\w)|'t\b)" if re.match(letter, answer[-1]) else ""
    if answer[0].isdigit():
        before += r"(?<!\d[.,:])(?<!(?<!\w)[-.])"
    if answer[-1].isdigit():
        after += r"(?![.,:]\d)"
    return before + re.escape(answer) + after


def _indents_of(answer: str) -> list[str]:
    """Return the indentation of each line of an answer, or nothing if it has none that counts."""
    found = indents(trimmed(answer))
    return found if any(found) else []


def _is_indented_as(prediction: str, answer: str) -> bool:
    """Tell whether a prediction has the lines and the indentation of an answer, if that has any."""
    wanted = _indents_of(answer)
    return not wanted or _indents_of(prediction) == wanted


def _holds_indents_of(prediction: str, answer: str) -> bool:
    """Tell whether a run of a prediction's lines has the indentation of an answer, if that has any."""
    found, wanted = indents(prediction), _indents_of(answer)
    return any(found[start : start + len(wanted)] == wanted for start in range(len(found)))
