"""Reading which options of a multiple-choice question a text chooses."""

import re
from dataclasses import dataclass, field

from sim.scorers.normalise import folded

MARKUP = re.compile(r"""[*_"'$]|\\(?:text|textbf|mathrm)\b""")
OPTION = re.compile(
    r"(?<![\w.])(?P<open>[(\[{]{1,2})?(?P<name>[a-z]|\d{1,2})(?!\w|[.:]\w|,\d{3})(?P<close>[)\]}]+)?"
)
LOOK_AROUND = 80
"""The characters on each side of an option in which the patterns below are sought."""

# What may stand before an option.
ADVERBS = r"(?:(?:also|both|either|maybe|perhaps|possibly|probably|likely|clearly|therefore|then|still) )*"
NOUN = r"(?:(?:the )?(?:option|choice|letter)s? )?"
STATED = re.compile(
    r"(?:\b(?:answer|(?:correct|right|best) (?:option|choice))s?(?: (?:is|are|would be|must be):?|:| -)?\s+"
    rf"|\banswers?:|\b(?:choose|pick|select|go with) |\\boxed\{{*){ADVERBS}{NOUN}$"
)
NAMED = re.compile(
    rf"(?:^both|\b(?:option|choice)s?(?: is| are)?:?|\b(?:it is|its|it must be|not \w but))\s+{ADVERBS}$"
)
DENIED = re.compile(
    r"(?:\b(?:not|cannot|never|neither|nor|(?:is|ca|could|would|should|do|wo)nt|except|unlike|rather than"
    r"|instead of|other than|unlikely|doubt|rul(?:es?|ed|ing) out|(?:eliminat|exclud)(?:es?|ed|ing))"
    r"(?: (?:possibly|really|going|to|be|choose|pick|select|go with|(?:think|believe|say)(?: that)?"
    r"|its|it is|the (?:correct |right )?answer is|answer))*"
    rf"|\b(?:wrong|incorrect) answers?(?: is| are)?:?) {NOUN}$"
)
JOINER = r"(?:[,;.]? ?(?:and/or|and|or|nor|as well as|&|\+|/) ?|[,;] ?)"
JOINED = re.compile(rf" ?\(?{JOINER}{ADVERBS}{NOUN}")
JOINED_AFTER_TEXT = re.compile(
    rf"[.:]?(?:(?!\b(?:because|since|as|but|while|whereas)\b)[^.\n])*?{JOINER}{ADVERBS}{NOUN}"
)
"""As in `(A) Oslo and (C) Rome`."""
ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b|/")

# What may follow it.
ENDED = re.compile(
    rf"[.,:;!]|\)| - | \(|[ \t]*(?:$|\n)| (?:because|since|as|but|not|and|or|which)\b"
    rf"|(?:{JOINER}{ADVERBS}{NOUN}| )[(\[]?(?:[a-z]|\d{{1,2}})(?:[.,;)\]]|$|\n| (?:and|or|are)\b)"
)
"""What tells the option `a` from the article. One in brackets needs none of it."""
NEW_CLAUSE = re.compile(r" (?:is|was|has|had|can|cannot|could|would|will|doesnt|isnt|[a-z]{2,}s)\b")
"""The verb that makes C no part of the list in `B, C melts too soon`."""
CONFIRMED = re.compile(r" (?P<verb>is|are) (?:also |both |all )?(?:the )?(?:correct|right|answer)\b")
VERDICT = r"(?:not|nt) (?:be )?(?:the )?(?:correct|right|answer|true|it|fit|work|apply)\b"
REFUTED = re.compile(
    r"[.:]?(?P<text>(?: (?!because|since|as\b|but\b)[\w-]+){0,3}?) (?P<verb>is|are|can|could|does|do) ?"
    rf"(?:also |both |all |clearly )?(?:wrong|incorrect|false|impossible|unlikely|ruled out|{VERDICT})"
)


@dataclass
class _Mention:
    """Options that a text names together, as in `A, B and C`."""

    names: list[str] = field(default_factory=list)
    is_stated: bool = False
    """Whether the text calls them its answer."""
    is_denied: bool = False
    is_hedged: bool = False
    """Whether they are alternatives, as in `A or B`."""


def chosen_options(text: str) -> frozenset[str]:
    """Return the letters or numbers that a text chooses. It chooses none if it wavers or only rules some out.

    Those that it calls its answer count, or else all that it names as options.
    """
    mentions = _mentions(MARKUP.sub("", folded(text)))
    denied = {name for mention in mentions if mention.is_denied for name in mention.names}
    asserted = [mention for mention in mentions if not mention.is_denied]
    stated = [mention for mention in asserted if mention.is_stated]
    counted = stated or asserted
    choices = {frozenset(mention.names) - (frozenset() if stated else denied) for mention in counted}
    choices.discard(frozenset())
    if len(choices) != 1 or any(mention.is_hedged for mention in counted):
        return frozenset()
    return choices.pop()


def _mentions(text: str) -> list[_Mention]:
    mentions: list[_Mention] = []
    previous, opens_with_option = None, False
    for found in OPTION.finditer(text):
        before = text[max(0, found.start() - LOOK_AROUND) : found.start()]
        after = text[found.end() : found.end() + LOOK_AROUND]
        refuted, confirmed = REFUTED.match(after), CONFIRMED.match(after)
        is_judged = bool(confirmed or (refuted and not refuted["text"]))
        is_clear = bool(found["close"] or is_judged or ENDED.match(after))
        is_word = found["name"] in ("a", "i") or found["name"].isdigit()
        if not is_clear and (is_word or NEW_CLAUSE.match(after)):
            continue
        # In `B, and A is wrong`, the verdict is on A alone.
        verdict = confirmed or refuted
        stands_alone = verdict and verdict["verb"] not in ("are", "do")
        if previous and not stands_alone and _is_listed(previous, found, after):
            mention = mentions[-1]
            mention.is_hedged |= bool(ALTERNATIVE.search(text[previous.end() : found.start()]))
        else:
            mention = _Mention(is_stated=bool(STATED.search(before)), is_denied=bool(DENIED.search(before)))
            opens_with_option |= not before
            is_marked = (
                (found["open"] == "(" and found["close"])
                or NAMED.search(before)
                or (opens_with_option and (not before or before.endswith("\n")))
            )
            if not (is_clear and (is_marked or is_judged or mention.is_stated or mention.is_denied)):
                continue
            mentions.append(mention)
        mention.names.append(found["name"])
        # After `Answer: (B)`, `Stealing is wrong` is the option's text.
        mention.is_denied |= bool(refuted and not (mention.is_stated and refuted["text"]))
        mention.is_stated |= bool(confirmed)
        previous = found
    return mentions


def _is_listed(previous: re.Match[str], found: re.Match[str], after: str) -> bool:
    """Tell whether an option continues the list that the `previous` one is in."""
    gap = found.string[previous.end() : found.start()]
    if previous["name"].isdigit() != found["name"].isdigit() or len(gap) > LOOK_AROUND:
        return False
    if gap.isspace() and "\n" in gap:
        return not after.partition("\n")[0].strip(". ")
    if not gap.strip():  # As in `(A) (C)`. In `D) A`, the second is the first one's text.
        return previous["close"] == found["close"]
    has_text = found["close"] or re.match(r"[.:] \w", after)
    return bool(JOINED.fullmatch(gap) or (has_text and JOINED_AFTER_TEXT.fullmatch(gap)))
