"""The demo's synthetic world: short profiles of people, and questions about one fact.

Upstream questions always have an answer. Evolving ones ask about the same kinds of fact, and half of them
about one that the profile leaves out. Each OOD domain has kinds of fact, and words, that upstream lacks.
"""

from dataclasses import dataclass
from functools import cache
from random import Random

from sim.core.errors import InputError
from sim.tasks.qa.layouts import Record


@dataclass(frozen=True)
class Fact:
    """A kind of fact: how a profile states it, how it is asked for, and its possible values."""

    statement: str
    question: str
    values: str


NAMES = "ada ben cora dev eli fay gus hana ivo june kai lena milo nia otto pia quin rosa sam tess"
CITY = Fact("lives in", "where does {} live", "oslo lima cairo delhi paris quito rome seoul tunis vienna")
JOB = Fact("works as", "what job has {}", "baker pilot nurse judge tailor farmer chemist miner actor guide")
PET = Fact("keeps", "what pet has {}", "cats dogs geese rabbits parrots goats ferrets bees hens ponies")
DRINK = Fact("drinks", "what does {} drink", "tea coffee juice milk cider water cocoa soda lemonade kefir")
SPORT = Fact("plays", "what does {} play", "chess tennis golf rugby hockey polo squash cricket darts bowls")
COLOUR = Fact("wears", "what does {} wear", "red blue green black white grey pink brown yellow purple")
EVERYDAY = (CITY, JOB, PET, DRINK, SPORT, COLOUR)
DOMAINS = {
    "music": (
        Fact("practises", "which instrument suits {}", "cello flute harp oboe drums"),
        Fact("hums", "which genre moves {}", "jazz opera folk blues reggae"),
    ),
    "garden": (
        Fact("grows", "which flower pleases {}", "tulips roses lilies asters poppies"),
        Fact("prunes", "which tree shades {}", "oak elm birch maple willow"),
    ),
    "science": (
        Fact("observes", "which planet interests {}", "mars venus saturn jupiter neptune"),
        Fact("smelts", "which metal occupies {}", "iron copper zinc tin nickel"),
    ),
}
BY_ROLE = {
    "upstream": ["upstream"],
    "upstream_test": ["upstream_test"],
    "evolving": ["evolving"],
    "ood": list(DOMAINS),
}
SIZES = {"upstream": 4000, "upstream_test": 800, "evolving": 3000} | dict.fromkeys(DOMAINS, 800)
FACTS_IN_PROFILE = 3
CHANGING = (CITY, JOB, PET)
"""The kinds of fact that evolving questions ask about."""


@cache
def records(name: str) -> tuple[Record, ...]:
    """Return the generated records of the source with this name, which are the same every time."""
    if name not in SIZES:
        raise InputError(f"There is no generated data named '{name}'. Choose from {', '.join(SIZES)}.")
    rng = Random(name)
    return tuple(_record(f"{name}-{number}", name, rng) for number in range(1, SIZES[name] + 1))


def vocabulary() -> list[str]:
    """Return every word and sign that generated records can hold."""
    facts = [*EVERYDAY, *(fact for domain in DOMAINS.values() for fact in domain)]
    texts = [NAMES, ". ?", *(f"{fact.statement} {fact.question.format('')} {fact.values}" for fact in facts)]
    return sorted(set(" ".join(texts).split()))


def _record(record_id: str, source: str, rng: Random) -> Record:
    asked = rng.choice(DOMAINS.get(source) or (CHANGING if source == "evolving" else EVERYDAY))
    answerable = source != "evolving" or rng.random() < 0.5
    others = [fact for fact in EVERYDAY + DOMAINS.get(source, ()) if fact != asked]
    stated = rng.sample(others, FACTS_IN_PROFILE - 1 if answerable else FACTS_IN_PROFILE)
    if answerable:
        stated.append(asked)
    rng.shuffle(stated)
    person = rng.choice(NAMES.split())
    values = {fact: rng.choice(fact.values.split()) for fact in stated}
    context = " ".join(f"{person} {fact.statement} {value}." for fact, value in values.items())
    answers = (values[asked],) if answerable else ()
    return Record(asked.question.format(person) + "?", context, answers, id=record_id)
