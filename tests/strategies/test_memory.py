"""`memory` against brute force, on keys that the test makes up."""

import pickle
from dataclasses import replace
from random import Random
from zlib import crc32

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from usearch.index import Index

from cluster.rank import save_responder
from cluster.training.snapshot import Snapshot
from strategies import Answer, Episode, Example, Query
from strategies.lookup import Lookup
from strategies.matching import entries
from strategies.matching.keys import Keys
from strategies.matching.scale import COMMON
from strategies.matching.subjects import Vocabulary
from strategies.memory import Memory


class World:
    """A learner and a served model, for which a text's embedding is the sum of its words' random vectors."""

    abstention = "no idea"

    def embeddings(self, texts, encoder):
        def vector(word):
            return torch.randn(48, generator=torch.Generator().manual_seed(crc32(word.encode())))

        return normalize(torch.stack([sum(map(vector, text.casefold().split() or [""])) for text in texts]))

    def encoder_reads(self, text, encoder):
        return text.isascii()

    def entailment(self, pairs, verifier):
        return [1.0] * len(pairs)

    def are_right(self, answers, rows):
        return [answer in row.answers for answer, row in zip(answers, rows, strict=True)]

    def record(self, name, value):
        pass

    def answer(self, queries):
        return [Answer("model")] * len(queries)


@pytest.fixture(autouse=True)
def _plain_cosines(monkeypatch):
    monkeypatch.setattr(Lookup, "scale", lambda *_: COMMON)


@pytest.fixture(autouse=True, params=[0, 5, 1024], ids=["indexed", "partly indexed", "recent"])
def _place_of_keys(monkeypatch, request):
    monkeypatch.setattr("strategies.matching.keys.MOST_RECENT", request.param)


def row(question, *answers, context=""):
    return Example((), (), answers, question=question, context=context)


def memory_of(errors, calibration=(), **options):
    memory = Memory(Memory.Options(**{"verify": False} | options), World(), [], calibration)
    memory.start()
    memory.after_update(Episode(1, errors, []))
    return memory


def asked(lookup, *queries):
    kind, saved = save_responder(lookup)
    served = kind.from_state(saved.attributes(saved.tree))
    return [each.text for each in served.respond([Query(*query) for query in queries], World())]


def saved_index(keys):
    """Return keys as earlier releases stored them: as the bytes of one index."""
    index = Index(ndim=keys.shape[1], metric="cos", dtype="f32")
    index.add(np.arange(len(keys)), keys.numpy())
    return torch.frombuffer(index.save(), dtype=torch.uint8)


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


def learn(memory, texts):
    memory.after_update(Episode(1, [row(text, text) for text in texts], []))
    return save_responder(memory.policy())[1]


def test_a_version_stays_as_it_was_while_later_ones_learn_and_forget():
    texts, memory = questions(Random(0), 40), memory_of([], least_similarity=0)
    first = learn(memory, texts[:8])
    stored = first.to_bytes()
    learn(memory, texts[8:])
    memory.after_update(Episode(2, [row(texts[0], "changed")], []))
    memory.lookup.without(Query(texts[1]))
    assert first.to_bytes() == stored
    served = Lookup.from_state(first.attributes(first.tree))
    assert [served.find(Query(text)) for text in texts[:10]] == [*range(8), None, None]


def test_a_memory_from_a_file_or_another_process_is_the_same_and_goes_on_bit_for_bit(tmp_path, monkeypatch):
    monkeypatch.setattr("strategies.lookup.MOST_SCANNED", 10)
    texts = questions(Random(0), 200)
    checks = [row(text, "model") for text in texts[60:]]
    whole, resumed = (memory_of([], checks, least_similarity=0) for _ in range(2))
    learn(whole, texts[:20])
    saved = learn(whole, texts[20:23])
    saved.write(tmp_path / "saved")
    for copy in (Snapshot.read(tmp_path / "saved"), pickle.loads(pickle.dumps(saved))):
        assert copy.equals(saved) and saved.equals(copy)
    resumed.lookup = Lookup.from_state(copy.attributes(copy.tree))
    assert learn(resumed, texts[:1]).equals(saved)
    for start in range(23, 60, 2):
        ours, theirs = (learn(memory, texts[start : start + 2]) for memory in (whole, resumed))
        assert ours.to_bytes() == theirs.to_bytes() and not ours.equals(saved)


def test_a_new_version_goes_through_its_new_entries_alone(monkeypatch):
    texts, memory, seen = questions(Random(0), 100), memory_of([]), []
    learn(memory, texts[1:])
    monkeypatch.setattr(entries, "folded", lambda text: seen.append(text) or text)
    learn(memory, texts[:1])
    assert asked(memory.policy(), texts[:1]) == texts[:1]
    assert set(seen) == {texts[0]}


def test_an_entry_answers_only_in_its_own_context_and_can_abstain():
    lookup = memory_of([row("who won", "Ada", context="one"), row("who won", context="two")]).policy()
    queries = [(question, context) for question in ("who won", "won who") for context in ("one", "two", "")]
    assert asked(lookup, *queries) == ["Ada", "no idea", "model"] * 2


def test_the_same_question_in_many_other_contexts_hides_no_entry():
    lookup = memory_of([row("who won", str(n), context=str(n)) for n in range(100)]).policy()
    assert asked(lookup, *(("won who", str(n)) for n in range(100))) == list(map(str, range(100)))


@pytest.mark.parametrize("most_scanned", [4096, 50], ids=["scan", "index"])
def test_nearer_entries_of_other_contexts_hide_none_in_a_large_context(monkeypatch, most_scanned):
    monkeypatch.setattr("strategies.lookup.MOST_SCANNED", most_scanned)
    others = [row(f"who won it who won it {n}", "wrong", context=str(n)) for n in range(100)]
    fillers = [row(f"filler {n} word{n}", "filler", context="ours") for n in range(600)]
    memory = memory_of(
        [*others, *fillers, row("who won it then", "right", context="ours")], least_similarity=0
    )
    assert asked(memory.policy(), ("who won it", "ours")) == ["right"]


def test_a_text_that_the_encoder_cannot_read_matches_only_itself():
    lookup = memory_of([row("a b c d e f g é", "x"), row("h i j k l m n o", "y")]).policy()
    queries = ["A b c d e f g é"], ["é g f e d c b a"], ["a b c d e f g"], ["h i j k l m n o é"]
    assert asked(lookup, *queries, ["o n m l k j i h"]) == ["x", "model", "model", "model", "y"]


def test_the_nearest_entry_that_asks_the_same_answers_even_if_another_is_nearer():
    rows = [
        row("how do i turn on the light in the hall", "up"),
        row("how can i turn off the light in the hall", "down"),
    ]
    lookup = memory_of(rows, verify=True, least_similarity=0).policy()
    queries = ["how do i turn off the light in the hall"], ["how do i turn off the light in the hall 2"]
    assert asked(lookup, *queries) == ["down", "model"]
    assert asked(replace(lookup, verify=False), queries[0]) == ["up"]


def test_a_changed_answer_does_not_reach_a_question_that_asks_something_else():
    rows = [row(f"Is Zorbex safe {how} alcohol?", "no") for how in ("with", "without")]
    memory = memory_of(rows, verify=True, rare_words=0.5)
    memory.after_update(Episode(2, [row("Is Zorbex safe without alcohol?", "yes")], []))
    assert [answer for _, _, answer in memory.lookup.entries.values()] == ["no", "yes"]


def test_a_memory_of_format_2_gets_the_checks_and_the_keys_that_its_encoder_now_gives():
    rows, checks = [row("what is the dose for a child of 12 kg", "180 mg")], [row("a b", "c")]
    memory = memory_of([], checks)
    old = memory.lookup.with_answers(rows, lambda _: torch.ones(1, 48), World())
    saved = {name: value for name, value in old.state().items() if name not in ("verify", "verifier")}
    saved |= {"threshold": 0.8, "entries": dict(old.entries), "graph": saved_index(torch.ones(1, 48))}
    queries = [
        Query("what is the dose for a child of 21 kg"),
        Query("so what is the dose for a child of 12 kg"),
    ]
    assert [answer.text for answer in Lookup.from_state(saved).respond(queries, World())] == [
        "model",
        "180 mg",
    ]

    memory.load_state({"lookup": Lookup(**saved), "check_keys": torch.ones(1, 48)})
    key = World().embeddings([rows[0].question], None)[0]
    assert memory.lookup.ranked("", key)[0] == pytest.approx((1, 0))
    assert torch.equal(memory.check_keys, World().embeddings(["a b"], None))


def facts():
    names = [f"{first}{second} {second}{first}" for first in "BCDFG" for second in "aeiou"]
    return [
        *(row(f"The mother tongue of {name} is", "language French") for name in names[:12]),
        *(row(f"{name} plays the", "instrument piano") for name in names[12:]),
    ]


def test_a_question_on_the_same_subject_gets_the_answer_only_if_it_asks_for_the_same_kind_of_thing():
    def answers(relation):
        lookup = Lookup("words", 0.9, relation, 0.72, {}, verify=False).with_answers(
            facts(), lambda rows: World().embeddings([each.question for each in rows], None), World()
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
    lookup = Lookup("words", 0.5, None, 0.5, {}).with_answers([row("a b", "x")], lambda _: keys[:1], World())
    scores = [lookup.ranked(question, key)[0][0] for question, key in zip(("c d", "b a"), keys, strict=True)]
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


def test_no_key_of_several_that_are_forgotten_stays_in_the_index(monkeypatch):
    monkeypatch.setattr("strategies.matching.keys.MOST_RECENT", 10)
    vectors = torch.randn(60, 16, generator=torch.Generator().manual_seed(0))
    keys, forgotten = Keys.of(range(60), vectors), [5, 50, 20, 33]
    for number in forgotten:
        keys = keys.without(number)
    saved = keys.graph.content.numpy().tobytes()
    assert [number for number in range(60) if vectors[number].numpy().tobytes() not in saved] == sorted(
        forgotten
    )
    assert keys.nearest(vectors[7].numpy(), 1, recurs=False).numbers.tolist() == [7]
