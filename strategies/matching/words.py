"""A question as a list of words, each with what the comparison of two questions needs to know of it."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

from strategies.matching import english

TOKEN = re.compile(
    r"""(?:(?<![\w)])-)?(?:\d+(?:[.,:/]\d+)*|(?<![\w.])\.\d+)(?:(?:st|nd|rd|th)\b)?  # A number
      | [^\W\d]\w*(?:'(?i:s|m|re|ve|ll|d|t)\b)?(?:\+\+|\#)?  # A word, or a name such as E41, get_user or C++
      | (?<=[\d)])-(?=[\d(]) | (?<!\S)-+(?!\s[^\W\d]{3})  # A minus or an option, but no hyphen or dash
      | (?<![a-z]{3})/  # A slash, unless it stands for "or"
      | [^\w\s,;:'"/\#\-–—`¿¡…]  # The end of a sentence, or a symbol""",
    re.VERBOSE,
)
NUMBER = re.compile(r"-?[\d.,:/]*\d")
THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
ENDING = re.compile(r"(?<=\w{3})(ing|ed|e)$")
PLURAL = re.compile(r"(?<=\w{2}[^s])s$")
CLITICS = {"s": "is", "m": "am", "re": "are", "ve": "have", "ll": "will", "d": "would"}
QUOTES = str.maketrans("‘’“”−", "''\"\"-")
SENTENCE_ENDS = frozenset(".?!。")
OPERATORS = frozenset("+-*/×÷^=<>")
TITLES = frozenset(("dr", "mr", "mrs", "ms", "st", "prof"))


@dataclass(frozen=True)
class Word:
    """A word, number or symbol of a question."""

    text: str
    """The word in lower case."""
    stem: str
    """What its forms and spellings have in common. For a number, its digits."""
    is_number: bool = False
    is_name: bool = False
    """Whether no other word can stand for it: a proper name, a code, a symbol or a word of another script."""

    @property
    def is_content(self) -> bool:
        """Whether it says what the question is about, as an article or a preposition does not."""
        return self.is_name or self.text not in english.FUNCTION_WORDS


@lru_cache(4096)
def words_of(question: str) -> tuple[Word, ...]:
    """Return the words of a question, without punctuation and with `not` spelt out."""
    text = unicodedata.normalize("NFC", question).translate(QUOTES)
    has_case = not (text.isupper() or text.istitle())
    words: list[Word] = []
    starts_sentence = True
    tokens = TOKEN.findall(text)
    is_formula = not OPERATORS.isdisjoint(tokens)
    for token in tokens:
        if token in SENTENCE_ENDS:
            starts_sentence = not (words and words[-1].text in TITLES)
            continue
        if token in ("(", ")") and not is_formula:
            continue
        if verb := english.CONTRACTIONS.get(token.casefold()):
            words += [Word(verb, verb), Word("not", "not")]
        else:
            spelt, _, clitic = token.partition("'")
            is_capitalised = (
                has_case and spelt != "I" and any(map(str.isupper, spelt[int(starts_sentence) :]))
            )
            words.append(_word("and" if spelt == "&" else spelt.casefold(), is_capitalised))
            if clitic:
                # After a noun, 's may be a possessive.
                full = "s" if clitic == "s" and words[-1].is_content else CLITICS.get(clitic, clitic)
                words.append(_word(full, is_capitalised=False))
        starts_sentence = False
    # An "a" is a name where no noun can follow it, as in "is plan a for me".
    for place, (word, after) in enumerate(zip_longest(words, words[1:])):
        if word.text == "a" and not (after and after.is_content):
            words[place] = _word("a", is_capitalised=True)
    return tuple(words)


def stem(word: str) -> str:
    """Return a word in lower case without the ending of a plural or a tense."""
    bare = ENDING.sub("", PLURAL.sub("", english.IRREGULAR.get(word, word)))
    bare = bare[:-1] if len(bare) > 3 and bare[-1] == bare[-2] else bare
    return bare[:-1] + "i" if len(bare) > 2 and bare.endswith("y") else bare


def _word(text: str, is_capitalised: bool) -> Word:
    if number := NUMBER.match(text):
        digits = number[0].replace(",", "") if THOUSANDS.fullmatch(number[0]) else number[0]
        return Word(text, digits, is_number=True)
    if text in english.NUMBERS:
        return Word(text, english.NUMBERS[text], is_number=True)
    if text in english.UNITS and not (len(text) == 1 and text.isalpha()) and text != "am":
        return Word(text, english.UNITS[text])
    if not (text.isascii() and text.isalpha()):
        return Word(text, text, is_name=True)
    if is_capitalised and text in ("a", "us"):  # "The" begins many a title, but "vitamin A" is a name.
        return Word(text, text.upper(), is_name=True)
    if text in english.FUNCTION_WORDS:
        return Word(text, text)
    is_name = is_capitalised or len(text) == 1 or PLURAL.sub("", text) in english.CALENDAR
    return Word(text, stem(text), is_name=is_name)
