"""Which two questions ask the same thing."""

import csv

import pytest

from strategies import Answer, Episode, Example, Query
from strategies.matching.differences import difference, substitutions
from strategies.matching.sameness import first_same
from strategies.memory import Memory
from tests.support.command import ROOT

NEAR_MISSES = {
    "number": [
        ("Is a fever of 39.5 serious?", "Is a fever of 35.9 serious?"),
        ("Is a room for two free?", "Is a room for three free?"),
        ("Is twenty-one too young?", "Is twenty too young?"),
        ("Does it freeze at -2?", "Does it freeze at 2?"),
        ("Is 5 mg too much?", "Is 5 g too much?"),
        ("What is 9 minus 2?", "What is 2 minus 9?"),
        ("What is (1 + 2) * 3?", "What is 1 + (2 * 3)?"),
        ("Is there room for 2 cats and 1 dog?", "Is there room for 1 cat and 2 dogs?"),
    ],
    "name": [
        ("Who runs the shop in Bergen?", "Who runs the shop in Tromsø?"),
        ("Is York far?", "Is New York far?"),
        ("What is in plan A?", "What is in a plan?"),
        ("is it shut on monday", "is it shut on friday"),
        ("what is in plan a", "what is in a plan"),
        ("What does a & b give?", "What does a | b give?"),
        ("What does 猫 mean?", "What does 犬 mean?"),
    ],
    "negation": [
        ("Which pets are allowed?", "Which pets aren’t allowed?"),
        ("Can I come with a ticket?", "Can I come without a ticket?"),
        ("What if it rains but does not snow?", "What if it snows but does not rain?"),
    ],
    "tense": [("Who is the coach?", "Who was the coach?")],
    "question word": [("When is the meeting?", "Where is the meeting?")],
    "opposite": [
        ("How do I enable alerts?", "How do I switch alerts off?"),
        ("Who is buying the house?", "Who is selling the house?"),
        ("What is 6 plus 2?", "What is 6 times 2?"),
    ],
    "look-alike": [
        ("How do I pin a note?", "How do I unpin a note?"),
        ("is clonidine safe", "is clozapine safe"),
    ],
    "direction": [
        ("Is there a train from the port to the fair?", "Is there a train to the port from the fair?"),
        ("How do I turn grams into cups?", "How do I change cups to grams?"),
        ("Does the owl hunt the fox?", "Does the fox chase the owl?"),
        ("Can a pupil grade a tutor?", "Can a pupil be graded by a tutor?"),
        ("Who hired Ada?", "Who did Ada hire?"),
        ("Do I turn on the fan and turn off the lamp?", "Do I turn off the fan and turn on the lamp?"),
    ],
}
REPHRASINGS = [
    ("Is a room for two free?", "Is a room for 2 available?"),
    ("Is $1,500 enough?", "Would 1500 dollars be enough?"),
    ("who runs the shop in bergen", "Who is running Bergen's shop?"),
    ("Which pets aren't allowed?", "What pets are not permitted?"),
    ("Is there a train from the port to the fair?", "Is there a train to the fair from the port?"),
    ("Can a pupil grade a tutor?", "Can a tutor be graded by a pupil?"),
    ("Who directed it?", "Who was its director?"),
    ("Do you sell tea and coffee?", "Do you sell coffee and tea?"),
    ("What is the longest river in India?", "Which Indian river is the longest?"),
]


class Verifier:
    """An entailment model that accepts every pair but those that it is given."""

    def __init__(self, *refused):
        self.refused, self.asked = refused, []

    def entailment(self, pairs, verifier):
        self.asked += pairs
        return [float(pair not in self.refused) for pair in pairs]


@pytest.mark.parametrize(
    ("rule", "pair"), [(rule, pair) for rule, pairs in NEAR_MISSES.items() for pair in pairs]
)
def test_a_rule_tells_a_near_miss_apart_whatever_the_entailment_model_says(rule, pair):
    assert difference(*pair) == difference(*pair[::-1]) == rule
    assert first_same(pair[0], pair[1:], "any", Verifier()) is None


@pytest.mark.parametrize("pair", REPHRASINGS)
def test_no_rule_objects_to_a_rephrasing(pair):
    assert difference(*pair) is None


def test_entailment_must_hold_both_ways():
    broad, narrow = "What does a ticket cost?", "What does a family ticket cost?"
    assert first_same(narrow, [broad], "any", Verifier()) == broad
    for refused in ((broad, narrow), (narrow, broad)):
        assert first_same(narrow, [broad], "any", Verifier(refused)) is None


def test_the_words_and_the_sentences_that_differ_are_also_judged_alone():
    shared = "Staff keep the gate shut. Guests sign the book. "
    first, second = "Who holds the key?", "Who holds the badge?"
    assert substitutions(shared + first, shared + second) == [("key", "badge")]
    for refused in (("key", "badge"), (first, second)):
        assert first_same(shared + first, [shared + second], "any", Verifier(refused)) is None


def test_another_language_and_a_memory_without_an_entailment_model_need_the_same_words():
    verifier = Verifier()
    assert first_same(
        "Mach Licht an!", ["Mach Licht aus", "Mach Licht", "mach licht an"], "any", verifier
    ) == ("mach licht an")
    stored = ["Where is my parcel?", "Where's the package"]
    assert first_same("Hi, where is a package?", stored, None, verifier) == stored[1]
    assert not verifier.asked


@pytest.mark.parametrize("text", ["", "?", "'", "by", "not", "1", "-", "who by 1 not", "a a a", "( ) +"])
def test_odd_texts_are_compared_without_an_error(text):
    assert first_same(text, ["Who was hired by Ada in 1990?"], "any", Verifier()) is None
    assert difference(text, text) is None


@pytest.mark.slow
def test_with_the_default_models_no_near_miss_gets_an_answer_at_any_threshold_and_most_rephrasings_do(task):
    class Models:
        embeddings, encoder_reads = task.auxiliary_models.embeddings, task.auxiliary_models.encoder_reads
        entailment = task.auxiliary_models.entailment

        def answer(self, queries):
            return [Answer("")] * len(queries)

        def are_right(self, answers, rows):
            return [False] * len(rows)

        def record(self, name, value):
            pass

    with (ROOT / "benchmarks/memory_matching/development.tsv").open(encoding="utf-8") as file:
        pairs = list(csv.DictReader(file, delimiter="\t"))
    far = [Example((), (), ("no",), question="zebra")]
    memory = Memory(Memory.Options(least_similarity=0, budget=100), Models(), [], far)
    memory.start()
    rows = [
        Example((), (), ("stored",), question=pair["stored"], context=str(n)) for n, pair in enumerate(pairs)
    ]
    memory.after_update(Episode(1, rows, []))
    answers = memory.policy().respond(
        [Query(pair["asked"], str(n)) for n, pair in enumerate(pairs)], Models()
    )
    answered = [pair["kind"] for pair, answer in zip(pairs, answers, strict=True) if answer.text]
    assert set(answered) == {"same"}
    assert len(answered) >= 0.8 * sum(pair["kind"] == "same" for pair in pairs)
