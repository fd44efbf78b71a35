"""Rules that find where two similar questions ask different things.

An entailment model overlooks a changed digit, a look-alike name or two swapped places. These rules do not.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import pairwise, permutations, product

from strategies.matching import english
from strategies.matching.words import OPERATORS, Word, stem, words_of

Words = Sequence[Word]
LOOK_ALIKE, LONG_LOOK_ALIKE, LONG_WORD = 0.7, 0.6, 8
"""The share of letters in common above which two words are easily confused, and that for two long words."""
MOST_SUBSTITUTED = 2
DERIVED = re.compile(
    r"|r|er|or|ion|ation|ment|al|abl|li|n|en|ur|anc|enc|ant|ent|t|ci|ag|ist|ship|iv|ic|iti|ness"
)
"""What may follow a stem in another word for the same thing, as in "direct" and "director"."""
ALTERNATIVES = [[{*words, *map(stem, words)} for words in line] for line in english.ALTERNATIVES]


def difference(first: str, second: str) -> str | None:
    """Return the name of the first rule that tells two questions apart, or None if none does."""
    one, other = words_of(first), words_of(second)
    return next((name for name, rule in RULES.items() if rule(one, other) or rule(other, one)), None)


def substitutions(first: str, second: str) -> list[tuple[str, str]]:
    """Return the content words that stand in each other's place, if few others differ.

    Words that are listed as meaning the same, such as "on" and "enable", are left out.
    """
    one, other = words_of(first), words_of(second)
    only_one, only_other = _content(one) - _stems(other), _content(other) - _stems(one)
    if max(len(only_one), len(only_other)) > MOST_SUBSTITUTED:
        return []
    matcher = SequenceMatcher(
        None, [word.stem for word in one], [word.stem for word in other], autojunk=False
    )
    pairs = []
    for _, start, end, other_start, other_end in matcher.get_opcodes():
        old, new = one[start:end], other[other_start:other_end]
        if max(len(old), len(new)) > MOST_SUBSTITUTED:
            continue
        if any(_stems(old) & words and _stems(new) & words for line in ALTERNATIVES for words in line):
            continue
        before = " ".join(word.text for word in old if word.stem in only_one)
        after = " ".join(word.text for word in new if word.stem in only_other)
        if before and after:
            pairs.append((before, after))
    return pairs


def _other_number(one: Words, other: Words) -> bool:
    """Tell whether `one` has a number that `other` lacks, or has with another unit or in another role."""
    # "One" is also an article and a pronoun, and "first" has many synonyms.
    counted = Counter(
        word.stem
        for before, word in pairwise([Word("", ""), *one])
        if word.is_number and (before.is_number or word.text not in ("one", "first"))
    )
    if counted - Counter(word.stem for word in other if word.is_number):
        return True
    units, other_units = _units(one), _units(other)
    if any(units[number] != other_units[number] for number in units.keys() & other_units.keys()):
        return True
    if any(word.text in OPERATORS for word in one) and _formula(one) != _formula(other):
        return True
    beside, other_beside = _numbers_beside(one), _numbers_beside(other)
    moves = {(beside[place], other_beside[place]) for place in beside.keys() & other_beside.keys()}
    order, other_order = _formula(one), _formula(other)
    return order != other_order and any(number != replacement for number, replacement in moves)


def _formula(words: Words) -> list[str]:
    return [
        word.stem for word in words if word.is_number or word.text in OPERATORS or word.text in ("(", ")")
    ]


def _units(words: Words) -> dict[str, set[str]]:
    """Return the units of each number that has any."""
    units: dict[str, set[str]] = {}
    for before, after in pairwise(words):
        if before.is_number and after.text in english.UNITS:
            units.setdefault(before.stem, set()).add(english.UNITS[after.text])
        elif after.is_number and before.text in ("$", "€", "£"):
            units.setdefault(after.stem, set()).add(before.stem)
    return units


def _numbers_beside(words: Words) -> dict[tuple[str, str], str]:
    """Return the number that stands before or after each content word, as 2 does in "2 adults"."""
    numbers = {}
    for before, after in pairwise(word for word in words if word.is_content):
        if before.is_number and not after.is_number:
            numbers["before", after.stem] = before.stem
        elif after.is_number and not before.is_number:
            numbers["after", before.stem] = after.stem
    return numbers


def _other_name(one: Words, other: Words) -> bool:
    """Tell whether `one` has a name, a code or a symbol that `other` lacks."""
    known = _stems(other)
    return any(
        word.is_name and word.stem not in known and not any(map(partial(_is_adjective_of, word), other))
        for word in one
    )


def _is_adjective_of(word: Word, other: Word) -> bool:
    """Tell whether two words are like "Indian" and "India", in either order."""
    place, adjective = sorted((word.text, other.text), key=len)
    return len(place) > 4 and place[-1] in "ae" and adjective == place.removesuffix("a") + "an"


def _other_negation(one: Words, other: Words) -> bool:
    """Tell whether the questions have more or fewer negations, or each negates what the other affirms."""
    places, other_places = (
        [place for place, word in enumerate(words) if word.text in english.NEGATIONS]
        for words in (one, other)
    )
    if len(places) != len(other_places) or not places:
        return len(places) != len(other_places)
    affirmed, other_affirmed = _content(one[: places[0]]), _content(other[: other_places[0]])
    negated, other_negated = _content(one) - affirmed, _content(other) - other_affirmed
    return bool(negated & other_affirmed and other_negated & affirmed)


def _other_tense(one: Words, other: Words) -> bool:
    """Tell whether the same is asked about another time, as with "who is" and "who was"."""
    tenses, other_tenses = (
        {english.TENSES[word.text] for word in words if word.text in english.TENSES} for words in (one, other)
    )
    if not (tenses and other_tenses) or tenses & other_tenses:
        return False
    # A free rephrasing may change the tense of its frame: "What is the name of the man who was ...".
    return [word.stem for word in one if word.is_content] == [word.stem for word in other if word.is_content]


def _other_question_word(one: Words, other: Words) -> bool:
    """Tell whether the questions begin with two different words of "when", "where", "who" and "why"."""
    asked = {english.QUESTION_WORDS.get(words[0].text) if words else None for words in (one, other)}
    return len(asked - {None}) == 2


def _opposite(one: Words, other: Words) -> bool:
    """Tell whether a word that only `one` has is the opposite of one that only `other` has."""
    only_one, only_other = _stems(one) - _stems(other), _stems(other) - _stems(one)
    pairs = (pair for line in ALTERNATIVES for pair in permutations(line, 2))
    return any(only_one & words and only_other & opposites for words, opposites in pairs)


def _look_alike(one: Words, other: Words) -> bool:
    """Tell whether a word was replaced by a similar one, as "lock" by "unlock", or one drug by another."""
    only_one, only_other = _content(one) - _stems(other), _content(other) - _stems(one)
    for word, replacement in product(only_one, only_other):
        if any(word == prefix + replacement for prefix in english.PREFIXES):
            return True
        root = _common_length(word, replacement)
        is_derived = DERIVED.fullmatch(word[root:]) and DERIVED.fullmatch(replacement[root:])
        limit = LONG_LOOK_ALIKE if min(len(word), len(replacement)) >= LONG_WORD else LOOK_ALIKE
        if not is_derived and SequenceMatcher(None, word, replacement).ratio() > limit:
            return True
    return False


def _other_direction(one: Words, other: Words) -> bool:
    """Tell whether things have changed roles, as in "from A to B" and "from B to A"."""
    once = _once(one) & _once(other)
    roles, other_roles = _roles(one), _roles(other)
    changes = {(roles[word], other_roles[word]) for word in once if roles[word] != other_roles[word]}
    if ("from", "to") in changes or any((after, before) in changes for before, after in changes):
        return True
    return _subject_became_object(one, other) or _are_exchanged(one, other) or _are_swapped(one, other, once)


def _are_swapped(one: Words, other: Words, shared: set[str]) -> bool:
    """Tell whether the two sides of a verb have changed places, or else it has changed its voice."""
    order, other_order = ([word for word in map(_actor, words) if word in shared] for words in (one, other))
    agent, other_agent = _agent(one, shared), _agent(other, shared)
    if bool(agent) != bool(other_agent):
        # The agent after "by" must come before the verb in the active voice.
        verb, name = agent or other_agent
        active = other_order if agent else order
        return active.index(name) > active.index(verb)
    if not (parts := _exchanged(order, other_order)):
        return False
    first, pivot, last = parts
    if pivot:
        roles, other_roles = _roles(one), _roles(other)
        return roles[first[-1]] == other_roles[last[-1]]
    return _has_verb_between(one, first[-1], last[0]) and _has_verb_between(other, last[-1], first[0])


def _are_exchanged(one: Words, other: Words) -> bool:
    """Tell whether the same words are used, with two parts exchanged around more than an "and" or an "or"."""
    parts = _exchanged([word.stem for word in one], [word.stem for word in other])
    return parts is not None and parts[1] not in ([], ["and"], ["or"])


def _exchanged(one: list[str], other: list[str]) -> tuple[list[str], list[str], list[str]] | None:
    """Return X, P and Y, if the lists differ only in that one has X P Y where the other has Y P X."""
    if one == other or sorted(one) != sorted(other):
        return None
    start, end = _common_length(one, other), len(one) - _common_length(one[::-1], other[::-1])
    middle, other_middle = one[start:end], other[start:end]
    sizes = range(1, len(middle))
    firsts = [middle[:size] for size in sizes if middle[:size] == other_middle[-size:]]
    lasts = [middle[-size:] for size in sizes if middle[-size:] == other_middle[:size]]
    for first, last in product(firsts, lasts):
        pivot = middle[len(first) : -len(last)]
        if other_middle == [*last, *pivot, *first]:
            return first, pivot, last
    return None


def _common_length(one: Sequence[str], other: Sequence[str]) -> int:
    """Return the length of the beginning that two sequences share."""
    places = (place for place, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(places, min(len(one), len(other)))


def _agent(words: Words, shared: set[str]) -> tuple[str, ...]:
    """Return the verb before a "by" and the agent after it, if both are among the `shared` words."""
    for place, (verb, word) in enumerate(pairwise(words)):
        following = [actor for actor in map(_actor, words[place + 2 :]) if actor in shared]
        if (
            word.text == "by"
            and verb.stem in shared
            and verb.text.endswith(("ed", "en", "t", "d"))
            and following
        ):
            return verb.stem, following[0]
    return ()


def _has_verb_between(words: Words, first: str, last: str) -> bool:
    """Tell whether a content word, and no preposition, stands between two words."""
    actors = list(map(_actor, words))
    between = words[actors.index(first) + 1 : actors.index(last)]
    return bool(_content(between)) and not any(word.text in english.PREPOSITIONS for word in between)


def _roles(words: Words) -> dict[str, str]:
    """Return the preposition that governs each word, which is empty before the first."""
    roles, role = {}, ""
    for word in words:
        role = english.PREPOSITIONS.get(word.text, role)
        roles[_actor(word)] = role
    return roles


def _subject_became_object(one: Words, other: Words) -> bool:
    """Tell whether `one` is like "Who hired Ada?", and `other` like "Who did Ada hire?"."""
    if min(len(one), len(other)) < 3 or not {one[0].text, other[0].text} <= {"who", "whom", "what"}:
        return False
    return one[1].is_content and other[1].text in english.FORMS_OF_DO and one[1].stem in _content(other[3:])


def _actor(word: Word) -> str:
    return english.PERSONS.get(word.text, word.stem)


def _once(words: Words) -> set[str]:
    """Return the content words and the persons that occur just once."""
    counts = Counter(_actor(word) for word in words if word.is_content or word.text in english.PERSONS)
    return {word for word, count in counts.items() if count == 1}


def _stems(words: Iterable[Word]) -> set[str]:
    return {word.stem for word in words}


def _content(words: Iterable[Word]) -> set[str]:
    return _stems(word for word in words if word.is_content)


RULES: dict[str, Callable[[Words, Words], bool]] = {
    "number": _other_number,
    "name": _other_name,
    "negation": _other_negation,
    "tense": _other_tense,
    "question word": _other_question_word,
    "opposite": _opposite,
    "look-alike": _look_alike,
    "direction": _other_direction,
}
