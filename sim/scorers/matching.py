"""Scorers for which a prediction is right or wrong."""

import re
from collections.abc import Sequence
from fractions import Fraction

from sim.scorers.base import Scorer
from sim.scorers.normalise import (
    THOUSANDS_COMMA,
    UNSPACED,
    folded,
    normalise,
    normalise_label,
    normalise_strictly,
    normalise_text,
)

NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£¥]?(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<digits>\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)(?P<exponent>e[-+]?\d{1,3}(?!\d))?(?:/(?P<divisor>\d+))?"
)
UNIT_POWER = re.compile(r"(?<=[^\W\d])\^-?\d+")
MOST_DIGITS = 1000
OPTION = r"([a-z]|\d{1,2})"
ENDS_OPTION = r"(?=[)\]]|[.,:](?!\w)| - |\s*$|\n| (?:because|since|is (?:the )?(?:correct|right))\b)"
NAMED_OPTION = re.compile(
    rf"\b(?:answer|option|choice)(?: is|:| is:)?\s+(?:option )?[(\[]?{OPTION}{ENDS_OPTION}"
)
LEADING_OPTION = re.compile(rf"[(\[]?{OPTION}{ENDS_OPTION}")
BRACKETED_OPTION = re.compile(rf"(?<!\w)(?<!not )\({OPTION}\)")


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
        return bool(prediction.strip()) and normalise_strictly(prediction) in map(normalise_strictly, answers)


class Text(Scorer):
    """Match whole texts, without case, extra spaces, enclosing quotes or final punctuation."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        return bool(prediction.strip()) and normalise_text(prediction) in map(normalise_text, answers)


class Contains(Scorer):
    """Accept a prediction in which a right answer stands as whole words, compared as `text` does."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        text = " ".join(folded(prediction).split())
        return any(
            answer and re.search(_as_whole_words(answer), text) for answer in map(normalise_text, answers)
        )


class Number(Scorer):
    """Compare values: the numbers in a right answer must be the last ones in the prediction."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        found = _numbers(prediction)
        return any(
            found[-len(wanted) :] == wanted
            if (wanted := _numbers(answer))
            else Text().score(prediction, [answer])
            for answer in answers
        )


class Choice(Scorer):
    """Compare the letters or numbers of the chosen options, as in `B`, `(b) Oslo` or `The answer is B.`"""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        chosen = _option(prediction)
        return Text().score(prediction, answers) or (chosen is not None and chosen in map(_option, answers))


def _as_whole_words(answer: str) -> str:
    """Return a pattern for `answer` where it is no part of a longer word or number, such as -12 or C#."""
    letter = rf"[^\W{UNSPACED}]"
    before = rf"(?<!{letter})(?<!\w')" * bool(re.match(letter, answer))
    after = rf"(?!{letter}|[#+](?!\w)|'t\b)" * bool(re.match(letter, answer[-1]))
    before += r"(?<!\d[.,:])(?<!(?<!\w)[-.])" * answer[0].isdigit()
    return before + re.escape(answer) + after + r"(?![.,:]\d)" * answer[-1].isdigit()


def _numbers(text: str) -> list[Fraction | str]:
    """Return the values in a text. Digits that are no number, such as a version's, stay text."""
    values: list[Fraction | str] = []
    plain = THOUSANDS_COMMA.sub(lambda number: number[0].replace(",", ""), UNIT_POWER.sub("", folded(text)))
    for found in NUMBER.finditer(plain):
        digits = found["digits"].replace(",", ".")  # A comma that parts no thousands is a decimal one.
        if digits.count(".") > 1 or len(found[0]) > MOST_DIGITS or not int(found["divisor"] or 1):
            values.append(found[0])
        else:
            value = Fraction(digits + (found["exponent"] or "")) / int(found["divisor"] or 1)
            value += int(found["whole"] or 0)
            values.append(-value if found["sign"] else value)
    return values


def _option(text: str) -> str | None:
    """Return the one option that a text chooses, if it does."""
    plain = re.sub(r"""[*_"']""", "", folded(text))
    named, leading = set(NAMED_OPTION.findall(plain)), LEADING_OPTION.match(plain)
    listed = re.findall(rf"(?m)(?:^|, | or | and )[(\[]?{OPTION}{ENDS_OPTION}", plain) if leading else []
    options = named or {*listed, *BRACKETED_OPTION.findall(plain)}
    return options.pop() if len(options) == 1 else None
