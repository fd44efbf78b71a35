"""The English words that the comparison of two questions has to know."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _spellings(groups: str) -> dict[str, str]:
    """Map each word to the first of its group. Commas part the groups."""
    return {word: words[0] for words in map(str.split, groups.split(",")) for word in words}


ARTICLES = _set("a an the")
COURTESIES = _set("please hi hello hey thanks")
"""Words that change nothing of what is asked."""
MARKERS = _set(
    """the what which who whom whose when where why how does did can could should would are were has have my
    your you it its this that there and with for from about not"""
)
"""Common words that few other languages have, so that one of them shows a text to be English."""
PREPOSITIONS = _spellings(
    """to into onto toward towards, from, than, with, for, by, in inside within, on upon, at, of, per, as,
    before, after, over, under, about, against, via through"""
)
FORMS_OF_BE = _set("am is are was were be been being get gets got")
FORMS_OF_DO = _set("do does did")
PERSONS = _spellings("i me, we us, you")
FUNCTION_WORDS = frozenset().union(
    ARTICLES,
    COURTESIES,
    MARKERS,
    PREPOSITIONS,
    FORMS_OF_BE,
    FORMS_OF_DO,
    PERSONS,
    _set("had will shall may might must our their they them he him his she her these those or but if so s"),
)
NEGATIONS = _set(
    """not no never none nothing nobody nowhere neither nor non without except excluding unless lack lacks
    lacking fail fails failed unable avoid avoiding"""
)
CONTRACTIONS = {
    f"{verb}{ending}": full
    for verb, full in {
        **{
            f"{verb}n": verb
            for verb in _set("do does did is are was were has have had could should would must need")
        },
        "can": "can",
        "won": "will",
    }.items()
    for ending in ("'t", "t")
} | {"cannot": "can"}
"""Each verb that holds a `not`, with the verb alone."""

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
)
_RANKS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ROMAN = "ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi"
NUMBERS = {
    **{word: str(value) for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())},
    **{word: str(value) for value, word in enumerate(_RANKS.split(), 1)},
    **{word: str(10 * value) for value, word in enumerate(_TENS.split(), 2)},
    **{word: str(value) for value, word in enumerate(_ROMAN.split(), 2) if len(word) > 1},
    **{word: word for word in _set("half twice dozen hundred thousand million billion trillion")},
}
UNITS = _spellings(
    """mcg μg ug microgram micrograms, mg milligram milligrams, g gm gms gram grams, kg kilo kilos kilogram
    kilograms, lb lbs pound pounds £ gbp, oz ounce ounces, ml millilitre millilitres milliliter milliliters, l
    litre litres liter liters, mm millimetre millimetres millimeter millimeters, cm centimetre centimetres
    centimeter centimeters, m metre metres meter meters, km kilometre kilometres kilometer kilometers, mile
    miles, ft foot feet, inch inches, mph, kph, kb kilobyte kilobytes, mb megabyte megabytes, gb gigabyte
    gigabytes, tb terabyte terabytes, ms, sec seconds, minute minutes min mins, hour hours h hr hrs, day days,
    week weeks, month months, year years, am, pm, c celsius, f fahrenheit, % percent, $ dollar dollars usd, €
    euro euros eur"""
)
CALENDAR = _set(
    """monday tuesday wednesday thursday friday saturday sunday january february april june july august
    september october november december today tomorrow yesterday tonight"""
)
"""Names, even in lower case."""
ALTERNATIVES = [
    list(map(_set, line.split("/")))
    for line in """
        on enable activate / off disable deactivate
        in inside indoors / out outside outdoors
        up increase raise / down decrease reduce lower
        before earlier early previous last / after later late next
        first earliest start begin open / last latest final stop end finish close
        more most maximum max highest / less fewer least minimum min lowest
        more over above higher high / less under below lower low
        larger largest bigger biggest longer longest / smaller smallest shorter shortest
        add create join / remove delete leave
        allow accept approve / block deny reject decline
        buy / sell
        send / receive
        lend / borrow
        win / lose
        arrive arrival / depart departure
        deposit / withdraw withdrawal
        show / hide
        left / right
        north / south
        east / west
        and both / or either
        he him his mr man men male / she her mrs ms woman women female
        can may / must
        plus sum / minus difference / times multiply product / divide
        """.strip().splitlines()
]
"""On each line, sets of words that exclude each other: a word of one never stands for a word of another."""
QUESTION_WORDS = _spellings("when, where, who whom, whose, why")
TENSES = _spellings("is am are do does, was were did, will")
IRREGULAR = _spellings(
    """sing sang sung song, become became, begin began begun, write wrote written, strike struck, give gave
    given, take took taken, speak spoke spoken, choose chose chosen, send sent, build built, spend spent, hold
    held, draw drew drawn, grow grew grown, drive drove driven, ride rode ridden, come came, make made, die
    died dying, freeze froze frozen, break broke broken, forget forgot forgotten, mean meant, lend lent, lose
    lost, sell sold"""
)
PREFIXES = ("un", "in", "im", "il", "ir", "dis", "de", "non", "anti", "mis", "re", "en", "ex", "up", "down")
"""Beginnings that turn a word into another, and often into its opposite."""
