"""PERSONA-CHAT and web text: reading, pools and token ids."""

import gzip
import json
from itertools import combinations

import pytest

from sim.core.errors import InputError
from sim.resolve.components import Components
from sim.resolve.load import load_config
from sim.tasks.dialogue.encoding import Encoder
from sim.tasks.dialogue.pools import build_dialogue_pools
from sim.tasks.dialogue.sources import Passage, dialogue_fingerprints
from tests.support.assets import assets_of, read_corpus, unopened_task
from tests.support.dialogues import parlai, write_data
from tests.support.tiny import dialogue_task_of

TALK = (
    "1 your persona: i like tea.\n2 partner's persona: i do not.\n"
    "3 __SILENCE__\thello\t\tno|hello\n4 who is it?\t007\t\t007|NA|NA\n"
)


def corpus_of(**data):
    return unopened_task("dialogue", **data).read_corpus()


def read(folder, content, name="talk.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "web.jsonl").write_text('{"text": "a page"}')
    return corpus_of(upstream=[folder / "web.jsonl"], evolving=[folder / name])


def content_of(turns):
    return [(turn.persona, turn.history, turn.text, turn.distractors) for turn in turns]


@pytest.fixture(scope="module")
def task(models):
    return dialogue_task_of(models / "gpt2")


def test_parlai_text(tmp_path):
    assert content_of(read(tmp_path, TALK)["evolving"]) == [
        (("i like tea.",), (), "hello", ("no",)),
        (("i like tea.",), ("hello", "who is it?"), "007", ("NA",)),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.txt", "\ufeff" + TALK.replace("\n", " \r\n\r\n")),
        ("talk.txt", TALK.replace("\n", "\r").rstrip()),
        ("talk.TXT.gz", gzip.compress(TALK.encode(), mtime=0)),
    ],
)
def test_a_file_as_it_is_saved_reads_as_a_clean_one(tmp_path, name, content):
    clean = dialogue_fingerprints(read(tmp_path, TALK))
    assert dialogue_fingerprints(read(tmp_path, content, name)) == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.txt", "1 hi\tho\nhello\tthere", "line 2 does not start with its number"),
        ("talk.txt", "1 hi\tho\n3 a\tb", "line 2 has the number 3, where 1 or 2 should be"),
        ("talk.txt", "1 hi    ho    no|ho", "line 1 is neither 'your persona: ...' nor"),
        ("talk.txt", "1 hi\tho\t\tno|n", "on line 1, the reply is not among the candidates"),
        ("talk.txt", "1 café\tho".encode("cp1252"), "line 1: the text is not UTF-8"),
        ("talk.txt", "1 your persona: i like tea.", "holds no records"),
        ("talk.jsonl", '{"question": "a", "context": "b"}', "line 1: 'history' is missing"),
        ("talk.jsonl", '{"history": "hi", "candidates": ["a"], "conv_id": 1}', "'history' cannot be used"),
        ("talk.jsonl", '{"history": [], "candidates": ["a", " "], "conv_id": 1}', "the true reply"),
        ("talk.json", '["hi"]', "record 1: it is not an object"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, content, name)


def test_the_real_files_and_the_hubs_columns_agree(real_data):
    files = corpus_of(dir=str(real_data))
    assert (len(files["evolving"]), len(files["upstream"])) == (6215, 1120)
    samples = real_data / "hub_samples"
    hub = corpus_of(upstream=[samples / "openwebtext.jsonl"], evolving=[samples / "personachat.jsonl"])
    assert content_of(hub["evolving"]) == content_of(files["evolving"][:5])
    assert hub["evolving"][0].group == files["evolving"][0].group
    assert hub["upstream"][0].text == files["upstream"][0].text


def test_both_sides_of_a_dialogue_stay_together(tmp_path):
    sides = "1 a\tb\n2 c\td\n1 __SILENCE__\ta\n2 b\tc\n1 a\tb\n2 other\td\n"
    groups = [turn.group for turn in read(tmp_path, sides)["evolving"]]
    assert groups == [groups[0]] * 4 + [groups[4]] * 2 != [groups[0]] * 6


@pytest.mark.parametrize("own_test", [False, True])
def test_no_dialogue_or_page_is_in_two_pools(tmp_path, task, own_test):
    settings = write_data(tmp_path)
    if own_test:  # They repeat some of the other lists.
        (tmp_path / "test.txt").write_text(parlai(4))
        (tmp_path / "test.json").write_text("".join((tmp_path / "web.jsonl").open().readlines()[:20]))
        settings |= {
            "data.evolving_test": tmp_path / "test.txt",
            "data.upstream_test": tmp_path / "test.json",
        }
    test, validation = (
        build_dialogue_pools(read_corpus(config), task.pretrained, config, task.options)
        for config in (
            load_config("dialogue", settings),
            load_config("dialogue", settings | {"eval.pool": "validation", "seed": 1}),
        )
    )
    assert (test.stream, test.memory) == (validation.stream, validation.memory)
    pools = [
        test.stream.evolving,
        test.memory,
        test.calibration,
        *test.held_out.values(),
        *validation.held_out.values(),
    ]
    contents = [{sample.passage.persona or sample.passage.text for sample in pool} for pool in pools]
    assert all(contents)
    assert not any(first & second for first, second in combinations(contents, 2))
    assert len(test.held_out["dialogue"]) == 12 or not own_test


def test_a_turn_as_the_model_reads_it(models):
    history = ("dropped", "hi", "hello <|self|>", "who is it?")
    turn = Passage("1", "talk", "a", "me", ("i like tea.", "i am ada."), history, ("no", "no " * 30))
    other = Passage("2", "talk", "b", "yes")

    def encoded(limit):
        task = dialogue_task_of(models / "gpt2", max_input_tokens=limit)
        samples = [
            sample
            for sample in Encoder(task.pretrained, 3, 0).turns([turn, other], 2)
            if sample.passage is turn
        ]
        return task, samples[0] if samples else None

    task, sample = encoded(64)
    row, decode = sample.example, task.pretrained.tokenizer.decode
    persona, last = "<|endoftext|> i like tea. i am ada.", "<|partner|> who is it?<|self|>"
    assert decode(row.inputs) == f"{persona}<|partner|> hi<|self|> hello <|self|>{last}"
    assert row.inputs.count(task.pretrained.speaker) == 2
    replies = [decode(ids).removesuffix("<|endoftext|>") for ids in (row.targets, *row.distractors)]
    assert replies == [" me", " no", " yes"]
    for kept in (persona + last, "<|endoftext|> i like tea." + last):
        assert decode(encoded(len(task.pretrained.tokenizer.encode(kept)))[1].example.inputs) == kept
    assert encoded(len(task.pretrained.tokenizer.encode(last)))[1] is None


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ("demo", {"task": "dialogue"}, "Use --config dialogue"),
        ("demo", {"data.evolving_test": ["a.txt"]}, "task=qa has no use for data.evolving_test"),
        ("dialogue", {"data.ood": ["a.txt"]}, "no use for data.ood"),
    ],
)
def test_data_that_does_not_fit_the_task(config, settings, message):
    with pytest.raises(InputError, match=message):
        read_corpus(load_config(config, settings))


def test_questions_are_not_taken_for_web_text(tmp_path):
    (tmp_path / "qa.jsonl").write_text(json.dumps({"question": "a", "context": "b"}))
    with pytest.raises(InputError, match="line 1: 'text' is missing"):
        corpus_of(upstream=[tmp_path / "qa.jsonl"])


def test_settings_that_do_less_than_they_say_bring_a_warning(tmp_path, models):
    settings = write_data(tmp_path) | {"model.name": str(models / "gpt2"), "model.max_input_tokens": 64}
    config = load_config("dialogue", settings | {"eval.size": 3, "stream.size": 9})
    (on_training_data,) = assets_of(config).warnings
    assert "web_ppl is measured on a part of data.upstream, the training data" in on_training_data
    config = load_config(
        "dialogue", settings | {"eval.size": 3, "data.pool_size": 9, "model.beams": 2, "model.lora.alpha": 1}
    )
    assert assets_of(config).warnings == [
        "model.beams is set, but the dialogue task ignores it.",
        "model.lora.alpha is set, but it is ignored unless model.lora.rank is set.",
        on_training_data,
        "data.pool_size leaves 9 turns for stream.size.",
    ]


def test_a_perplexity_that_blew_up_stays_readable():
    scorecard = Components(load_config("dialogue")).scorecard
    assert [scorecard.reading("web_ppl", value) for value in (14598.4, 3.14159e80)] == [
        "14598.40",
        "3.14e+80",
    ]
