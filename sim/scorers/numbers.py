"""Reading the numbers in a text whole, so that `2^10` is 1,024 and holds neither a 2 nor a 10."""

import re
import unicodedata
from dataclasses import dataclass, replace
from fractions import Fraction

from sim.scorers.normalise import plain_marks

MOST_DIGITS = 1000
"""A longer number, or a larger power, is compared as text."""
SCALES: dict[str, int | Fraction] = {
    **{"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7},
    **{"billion": 10**9, "trillion": 10**12, "quadrillion": 10**15, "mn": 10**6, "bn": 10**9, "tn": 10**12},
    **{
        "mil": 10**6,
        "mio": 10**6,
        "halves": Fraction(1, 2),
        "thirds": Fraction(1, 3),
        "fifths": Fraction(1, 5),
    },
    **{"fourths": Fraction(1, 4), "sixths": Fraction(1, 6), "eighths": Fraction(1, 8)},
    **{"tenth": Fraction(1, 10), "hundredth": Fraction(1, 100), "thousandth": Fraction(1, 1000)},
    **{
        "millionth": Fraction(1, 10**6),
        "百": 100,
        "千": 10**3,
        "万": 10**4,
        "萬": 10**4,
        "亿": 10**8,
        "億": 10**8,
    },
}
SCALE = re.compile(rf"({'|'.join(SCALES)})s?(?![a-z])")
SCALE_LETTERS = {"k": "thousand", "m": "million", "b": "billion"}
CURRENCY = "[$€£¥₹]"

SPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\\(?:left|right|!)|\^\{?\\circ\}?|\\(?=[$%])", ""),
        (r"<sup>", "^"),
        (r"</?[a-z_]+>", " "),
        (r"\\[,;: ]|~(?=\d{3}(?!\d))", " "),
        (r"\{([,.])\}", r"\1"),
        (r"\\(?:text|mathrm|textbf|mathbf)\{([^{}]*)\}", r"\1"),
        (r"[ \t]+", " "),
        (r"\\times|\\cdot|[×·⋅]", "*"),
        (r"\\div|÷|(?<=\d) over (?=\d)", "/"),
        (r"\\pi|(?<![a-z])pi\b", "π"),
        (r"\\sqrt|square root of", "√"),
        (r"\\pm|\+/-", "±"),
        (r"\\leq?\b|<=", "≤"),
        (r"\\geq?\b|>=", "≥"),
        (r"(?<=\d) (?:raised )?to the (\d+)(?:st|nd|rd|th)?(?: power)?", r"^\1"),
        (r"(?<=\d) squared\b", "^2"),
        (r"(?<=\d) cubed\b", "^3"),
        (r"(?<=\d)(?: ?\^ ?|\*\*| \*\* | (?:raised )?to the power (?:of )?)(?=[-+({\d])", "^"),
        (r"\^[({]([-+]?\d+)[)}]", r"^\1"),
        (r"(?<=[^\W\dπ])\^-?\d+", ""),  # A unit's power, as in m².
        (r"\\[dt]?frac(\d)(\d)", r" \1/\2"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac\{((?:[^{}]|\{[^{}]*\})*)\}\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1/\2"),
        (r"(?<=\d) and (?:a|one) half\b", " 1/2"),
        (r"(?<=\d) and (?=\d+/\d)", " "),
        (r"(?<!\d )\b(?:minus|negative) (?=\W?\d)", "-"),
        (r"(?<=\d) ?(?:per ?cent\b|%)", "%"),
        (r"(?<=\d)٫(?=\d)", "."),
        (r"(?<=\d)['_٬](?=\d{3}(?!\d))", ""),
    )
]
"""How TeX, HTML, words and other scripts write what `NUMBER` reads. They are replaced in this order."""

DIGIT_GROUPS = re.compile(
    r"(?<![\d.,^/])(?!0)(?:"
    r"\d{1,3}(?:,\d{2})*(?:,\d{3})+(?!,?\d)"  # 1,000,000, and India's 10,00,000.
    r"|\d{1,3}(?: \d{3})+(?![\d/])"
    r"|\d{1,3}(?:\.\d{3}){2,}(?!\.?\d)|\d{1,3}\.\d{3}(?=,\d{1,2}(?!\d))"  # 1.000 alone is one.
    r")"
)
POWER = r"(?:\d+(?:[.,]\d+)?|(?<![\w.])\.\d+)(?:e[-+]?\d+|\^[-+]?\d+(?!\d|\.\d))?"
NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)}}%])-)?{CURRENCY}?(?:"
    r"(?P<text>\d+(?:[.,]\d+){2,}|\d+(?:/\d+){2,}|π)"  # A version or a date has no value.
    rf"|(?:(?P<whole>\d+) (?=\d+/\d))?(?P<top>{POWER})(?: ?/ ?(?P<bottom>-?{POWER}))?"
    r"(?: ?[*x] ?(?P<factor>10\^[-+]?\d+))?"
    rf"(?P<scales>(?:[ -]?{SCALE.pattern})*)(?P<percent>%)?)"
)

PREFIX = re.compile(
    r"(?:(?P<function>√|\b(?:sqrt|log|ln|sin|cos|tan|exp|overline|half of))"
    r"|(?P<power>\^)|(?P<divisor>/)|(?P<about>±)"
    r"|(?P<below><(?<!<<)|≤|\b(?:less|fewer) than)"
    r"|(?P<above>(?<![=>-])>|≥|\b(?:more|greater) than)"
    r"|(?P<negation>\bnot|n't(?: be)?|\bcannot be|≠|!=|\\neq))[ ({]*$"
)
"""What makes the number after it stand for another value, or for none."""
OPERATORS = {
    **{"+": "+", "plus": "+", "-": "-", "minus": "-", "to": "-", "*": "*", "x": "*", "times": "*"},
    **{"divided by": "/", "out of": "/", ":": ":", "or": "or"},
}
LOOK_BACK = 24
"""The characters before a number in which a `PREFIX` is sought."""


@dataclass(frozen=True)
class Number:
    """A number as a text gives it."""

    value: Fraction | str
    """Text where digits have no value, as those of a version."""
    is_percentage: bool = False
    link: str = ""
    """The operator that ties it to the number before it, as in `2 + 3`, `2-3` and `2 or 3`."""
    prefix: str = ""
    """The group of `PREFIX` that stands before it, as in `√3` and `< 3`."""

    def equals(self, other: "Number") -> bool:
        """Tell whether both say the same. `50%` equals both `50` and `0.5`."""
        if self.prefix != other.prefix or (self.link and other.link and self.link != other.link):
            return False
        return self.value == other.value or self._share == other._share

    @property
    def _share(self) -> Fraction | str:
        return self.value / 100 if self.is_percentage and isinstance(self.value, Fraction) else self.value


def ends_with(found: list[Number], wanted: list[Number]) -> bool:
    """Tell whether `wanted`, which is not empty, are the last of `found`, and no part of something longer."""
    last = found[-len(wanted) :]
    if len(last) < len(wanted) or last[0].link != wanted[0].link:
        return False
    return all(map(Number.equals, last, wanted))


def numbers_in(text: str) -> list[Number]:
    """Return the numbers that a text asserts, in order. In `4, not 5`, that is 4 alone."""
    plain = _plainly(text)
    numbers: list[Number] = []
    previous = None
    for found in NUMBER.finditer(plain):
        start = previous.end() if previous else 0
        prefix = PREFIX.search(plain, max(start, found.start() - LOOK_BACK), found.start())
        number = Number(_value(found), bool(found["percent"]), prefix=str(prefix.lastgroup) if prefix else "")
        total = _continued(numbers[-1], previous, number, found) if previous else None
        if total:
            numbers[-1] = replace(numbers[-1], value=total)
        elif previous:
            numbers.append(replace(number, link=_link(previous, found, prefix)))
        else:
            numbers.append(number)
        previous = found
    return [number for number in numbers if number.prefix != "negation"]


def _plainly(text: str) -> str:
    """Fold a text, and write each number in the one form that `NUMBER` reads."""
    spaced = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)  # NFKC would make 11/2 of 1½.
    plain = plain_marks(unicodedata.normalize("NFKC", plain_marks(spaced)))
    # Before case is folded: 5M is five million, and 5m is five metres unless it is money.
    letters = rf"({CURRENCY}[\d.,]*\d(?=[mb])|\d(?=[kKMB]))([a-zA-Z])(?![\w/])"
    plain = re.sub(letters, lambda found: f"{found[1]} {SCALE_LETTERS[found[2].lower()]}", plain).casefold()
    for spelling, replacement in SPELLINGS:
        plain = spelling.sub(replacement, plain)
    return DIGIT_GROUPS.sub(lambda found: re.sub(r"\D", "", found[0]), plain)


def _value(found: re.Match[str]) -> Fraction | str:
    if found["text"] or len(found[0]) > MOST_DIGITS:
        return found[0]
    if found.string.startswith("^", found.end()):  # The base of a power that is no whole number, as in 2^n.
        return f"{found[0]}^"
    try:
        value = _power(found["top"]) / _power(found["bottom"] or "1") + int(found["whole"] or 0)
        value *= _power(found["factor"] or "1") * _scale(found)
    except (OverflowError, ZeroDivisionError):
        return found[0]
    return -value if found["sign"] else value


def _power(text: str) -> Fraction:
    """Return the value of `1.5`, `1.5e3` or `1.5^3`. A comma that parts no digit groups is a decimal one."""
    digits, _, exponent = text.replace(",", ".").replace("e", "^").partition("^")
    factor, base = (Fraction(digits), "10") if "e" in text else (Fraction(1), digits)
    if abs(int(exponent or 1)) * len(base) > 2 * MOST_DIGITS:
        raise OverflowError(text)
    return factor * Fraction(base) ** int(exponent or 1)


def _scale(found: re.Match[str]) -> Fraction:
    """Return what the words after a number multiply it by, as in `5 hundred thousand`."""
    scale = Fraction(1)
    for word in SCALE.findall(found["scales"] or ""):
        scale *= SCALES[word]
    return scale


def _continued(
    first: Number, first_match: re.Match[str], second: Number, second_match: re.Match[str]
) -> Fraction | None:
    """Return the value of two numbers that are one, as in `2 million 500 thousand`, or else None."""
    gap = first_match.string[first_match.end() : second_match.start()]
    if gap not in ("", " ") or isinstance(first.value, str) or isinstance(second.value, str):
        return None
    if not (first_match["scales"] and 0 < second.value < _scale(first_match)):
        return None
    return first.value - second.value if first.value < 0 else first.value + second.value


def _link(previous: re.Match[str], found: re.Match[str], prefix: re.Match[str] | None) -> str:
    """Return the operator between two numbers, or nothing if they stand apart."""
    text = found.string
    gap = text[previous.end() : prefix.start() if prefix else found.start()]
    before = text[max(0, previous.start() - LOOK_BACK) : previous.start()]
    if prefix and prefix.lastgroup in ("below", "above", "negation"):
        return ""
    word = gap.strip(" (){}")
    if not word and (prefix or "π" in (previous[0], found[0])):
        return "*"  # As in `2√3`. The prefix tells a power or a division from that.
    if word == "and" and before.endswith("between "):
        return "-"
    if (word == "to" and before.endswith("from ")) or (word == ":" and gap == ": "):
        return ""  # `It rose from 3 to 5`, and `Step 3: 5`.
    return OPERATORS.get(word, "")
