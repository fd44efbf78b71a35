"""`memory` against brute force, on keys that the test makes up."""

from random import Random
from zlib import crc32

import pytest
import torch
from torch.nn.functional import normalize

from cluster.rank import save_responder
from strategies import Answer, Episode, Example, Query
from strategies.lookup import Lookup
from strategies.memory import Memory
from strategies.subjects import Vocabulary


class World:
    """A learner and a served model, for which a text's embedding is the sum of its words' random vectors."""

    abstention = "no idea"

    def embeddings(self, texts, encoder):
        def vector(word):
            return torch.randn(48, generator=torch.Generator().manual_seed(crc32(word.encode())))

        return normalize(torch.stack([sum(map(vector, text.casefold().split() or [""])) for text in texts]))

    def are_right(self, answers, rows):
        return [answer in row.answers for answer, row in zip(answers, rows, strict=True)]

    def record(self, name, value):
        pass

    def answer(self, queries):
        return [Answer("model")] * len(queries)


def row(question, *answers, context=""):
    return Example((), (), answers, question=question, context=context)


def memory_of(errors, calibration=(), **options):
    memory = Memory(Memory.Options(**options), World(), [], calibration)
    memory.start()
    memory.after_update(Episode(1, errors, []))
    return memory


def asked(lookup, *queries):
    kind, saved = save_responder(lookup)
    served = kind.from_state(saved.attributes(saved.tree))
    return [each.text for each in served.respond([Query(*query) for query in queries], World())]


def questions(rng, count):
    return list(dict.fromkeys(" ".join(sorted(rng.sample("abcdefghijklmnopqrst", 4))) for _ in range(count)))


@pytest.mark.parametrize(("seed", "budget"), [(0, 1), (1, 5), (2, 20)])
def test_it_answers_as_brute_force_does_at_the_lowest_threshold_within_the_budget(seed, budget):
    texts, world = questions(Random(seed), 400), World()
    stored, checks, unseen = texts[:60], texts[60:260], texts[260:]
    calibration = [row(text, "model") for text in checks]
    lookup = memory_of(
        [row(text, text) for text in stored], calibration, budget=budget, least_similarity=0
    ).policy()
    scores, nearest = (world.embeddings(unseen, None) @ world.embeddings(stored, None).T).max(1)
    wanted = [
        stored[i] if score > lookup.threshold else "model" for score, i in zip(scores, nearest, strict=True)
    ]
    assert asked(lookup, *zip(unseen)) == wanted and 0 < wanted.count("model") < len(wanted)
    assert 200 - asked(lookup, *zip(checks)).count("model") == 2 * budget


def test_a_stored_answer_that_is_right_for_a_calibration_question_costs_nothing():
    calibration = [row(text, "yes") for text in questions(Random(0), 200)]
    lookup = memory_of([row("a b c d", "yes")], calibration, least_similarity=0.1).policy()
    assert lookup.threshold == pytest.approx(0.1, abs=1e-3)


def test_without_enough_calibration_questions_the_threshold_is_high():
    assert memory_of([row("a b", "x")], [row("c d", "y")], least_similarity=0).policy().threshold >= 0.8


@pytest.mark.parametrize("seed", range(3))
def test_the_newest_feedback_on_a_question_wins_until_it_is_forgotten(seed):
    rng, memory, truth = Random(seed), memory_of([], least_similarity=1), {}
    texts = questions(rng, 12)
    for number in range(25):
        said = {text: rng.choice(["x", "y", "z"]) for text in rng.sample(texts, 4)}
        error, unspellable, success, gone = said
        rows = [
            [row(rng.choice([text, f" {text.upper()}"]), said[text])]
            for text in (error, success, unspellable)
        ]
        memory.after_update(Episode(number, *rows))
        memory.lookup = memory.lookup.without(Query(gone))
        truth |= {text: said[text] for text in (error, unspellable, *{success} & set(truth))}
        truth.pop(gone, None)
        assert asked(memory.policy(), *zip(texts)) == [truth.get(text, "model") for text in texts]
        assert len(memory.lookup.entries) == len(truth)


def test_a_forgotten_entry_leaves_neither_its_text_nor_its_key():
    lookup = memory_of([row("my secret word", "swordfish"), row("a b c", "x")]).policy()
    key = World().embeddings(["my secret word"], None).numpy().tobytes()
    before, after = (
        save_responder(each)[1].to_bytes() for each in (lookup, lookup.without(Query("My secret word")))
    )
    assert all(part in before and part not in after for part in (key, b"secret", b"swordfish"))
    assert asked(lookup, ["word secret my"]) == ["swordfish"]
    assert asked(lookup.without(Query("my secret word")), ["word secret my"], ["c b a"]) == ["model", "x"]
    assert lookup.without(Query("unknown")) is lookup


def test_an_entry_answers_only_in_its_own_context_and_can_abstain():
    lookup = memory_of([row("who won", "Ada", context="one"), row("who won", context="two")]).policy()
    queries = [(question, context) for question in ("who won", "won who") for context in ("one", "two", "")]
    assert asked(lookup, *queries) == ["Ada", "no idea", "model"] * 2


def test_the_same_question_in_many_other_contexts_hides_no_entry():
    lookup = memory_of([row("who won", str(n), context=str(n)) for n in range(100)]).policy()
    assert asked(lookup, *(("won who", str(n)) for n in range(100))) == list(map(str, range(100)))


def facts():
    names = [f"{first}{second} {second}{first}" for first in "BCDFG" for second in "aeiou"]
    return [
        *(row(f"The mother tongue of {name} is", "language French") for name in names[:12]),
        *(row(f"{name} plays the", "instrument piano") for name in names[12:]),
    ]


def test_a_question_on_the_same_subject_gets_the_answer_only_if_it_asks_for_the_same_kind_of_thing():
    def answers(relation):
        lookup = Lookup("words", 0.9, relation, 0.72, {}).with_answers(
            facts(), lambda rows: World().embeddings([each.question for each in rows], None)
        )
        return asked(
            lookup, ["It rained. Ba aB speaks"], ["Ba aB plays the"], ["The mother tongue of Zo oZ is"]
        )

    assert answers(None) == ["language French", "language French", "model"]
    assert answers(0.76) == ["language French", "model", "model"]


def test_a_changed_answer_reaches_the_other_wordings_of_its_fact_and_no_other_subject():
    others = [row("Ba aB speaks", "language French"), row("Be eB speaks", "language French")]
    memory = memory_of([*facts(), *others, row("Ba aB plays the", "drum")], rare_words=0.5)
    memory.after_update(Episode(2, [row("The mother tongue of Ba aB is", "Dutch")], []))
    changed = [question for question, _, answer in memory.lookup.entries.values() if answer == "Dutch"]
    assert changed == ["The mother tongue of Ba aB is", "Ba aB speaks"]


def test_rare_words_raise_a_similarity_and_lower_it_only_a_little():
    keys = torch.eye(2)
    lookup = Lookup("words", 0.5, None, 0.5, {}).with_answers([row("a b", "x")], lambda _: keys[:1])
    scores = [lookup.nearest(question, key)[0] for question, key in zip(("c d", "b a"), keys, strict=True)]
    assert scores == pytest.approx([0.9, 0.5])


def test_the_subject_is_the_rarest_run_of_shared_words():
    vocabulary = Vocabulary(dict(enumerate(each.question for each in facts())))
    assert list(map(str, vocabulary.wordings("So. The home of Ba aB is in", 0))) == [
        "the home of x is in",
        "the mother tongue of x is",
    ]
    assert Vocabulary({0: "a b, c", 1: "b c", 2: "c"}).overlap("A c d", 0) == pytest.approx(
        (1 + 1 / 3) / (1 + 1 / 2 + 1 / 3)
    )
