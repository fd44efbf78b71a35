"""SQuAD's rule for the published datasets, and the strict one for users' own data."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.scorers.base import Case
from sim.scorers.builtin import Strict
from sim.scorers.judge import Judge
from sim.tasks.reading import read_source
from strategies import Query
from tests.support.assets import unopened_task


def is_correct(prediction, answers, scorer=None):
    return Judge(Strict(), "unanswerable").verdicts([Case(Query("?"), prediction, answers, scorer)])[0]


@pytest.mark.parametrize("scorer", ["squad", "strict"])
@pytest.mark.parametrize(
    ("prediction", "answers", "right"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], True),
        ("Paris", ["London", "paris."], True),
        ("U.S.", ['"US"'], True),
        ("1,200 (or more)", ["1200 or more"], True),
        ("Paris, France", ["Paris"], False),
        ("theatre", ["atre"], False),
        ("Unanswerable.", [], True),
        ("", [], False),
        ("unanswerable", ["Paris"], False),
    ],
)
def test_what_both_rules_agree_on(prediction, answers, right, scorer):
    assert is_correct(prediction, answers, scorer) == right


@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        *[
            ("25", "2.5"),
            ("5", "-5"),
            ("5", "+5"),
            ("5", ".5"),
            ("$5", "-$5"),
            ("25", "2,5"),
            ("1030", "10:30"),
        ],
        *[
            ("12", "1/2"),
            ("1020", "10-20"),
            ("40", "40%"),
            ("C", "C++"),
            ("G", "G#"),
            ("B", "B-"),
            ("5", "<5"),
        ],
        *[
            ("1e5", "1e-5"),
            ("UTC5", "UTC-5"),
            ("5", "- 5"),
            ("6'", '6"'),
            ("/src", "../src"),
            ("env", ".env"),
            ("force", "--force"),
            ("=", "!="),
            ("vitamin", "vitamin A"),
            ("", "A"),
            ("the", "a"),
            ("", "}"),
            ("!", "?"),
        ],
    ],
)
def test_the_strict_rule_sees_what_squads_does_not(prediction, answer):
    assert is_correct(prediction, [answer], "squad")
    assert not is_correct(prediction, [answer])


@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        ("-5", "−5"),
        ("1990-91", "1990–91"),
        ("it's", "“It’s”"),
        ("2.5.", "2.5"),
        ("Apollo 13", '"Apollo 13"'),
        ("10^2", "10²"),
        ("40 %", "40%"),
        ("é", "e\u0301"),
    ],
)
def test_the_strict_rule_ignores_typography(prediction, answer):
    assert is_correct(prediction, [answer])


def test_an_exponent_is_no_digit():
    assert not is_correct("102", ["10²"])


@given(st.text().filter(str.strip))
def test_any_answer_matches_itself_and_never_silence(answer):
    assert is_correct(answer, [answer])
    assert not is_correct(" ", [answer])


def scorers(path):
    """The rules for a file's answers. A record that names none gets the task's."""
    task = unopened_task()
    return {record.scorer or task.scorer.name for record in read_source(task, str(path)) if record.answers}


@pytest.mark.parametrize(("key", "scorer"), [("0123456789abcdef01234567", "squad"), ("ticket-7", "strict")])
def test_borrowing_squads_layout_does_not_bring_its_rule(tmp_path, key, scorer):
    question = {"id": key, "question": "How much?", "answers": [{"text": "2.5", "answer_start": 0}]}
    (tmp_path / "a.json").write_text(
        json.dumps({"data": [{"paragraphs": [{"context": "2.5", "qas": [question]}]}]})
    )
    (tmp_path / "a.csv").write_text(f"id,question,context,answer\n{key},How much?,2.5,2.5")
    assert (scorers(tmp_path / "a.json"), scorers(tmp_path / "a.csv")) == ({scorer}, {"strict"})


@pytest.mark.parametrize("pattern", ["squad2/*", "hotpotqa/*", "mrqa/Search*", "hub_samples/[smh]*"])
def test_published_datasets_keep_squads_rule(real_data, pattern):
    assert set().union(*map(scorers, real_data.glob(pattern))) == {"squad"}
