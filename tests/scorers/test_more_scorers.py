from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

import sim
from sim.resolve.components import task_of
from sim.resolve.load import load_config
from sim.scorers.base import Case
from sim.scorers.builtin import SCORERS
from sim.tasks.qa.demo_model import word_tokenizer
from strategies import Query

RIGHT = {
    "text": [
        ("«Rød»", "rød"),
        ("ＯＫ！", "ok"),
        ("We’re  open.", "we're open"),
        ('"Yes."', "Yes"),
        ("e\u0301", "é"),
        ("?", "?"),
    ],
    "number": [
        ("1,000", "1000.0"),
        ("It costs $4.50.", "4.5"),
        ("1/2", "0.5"),
        ("1 1/2", "1.5"),
        ("12 m²", "12"),
        ("−3", "-3"),
        ("1e3", "1000"),
        ("2 + 2 = 4", "4"),
        ("none", "None"),
        ("1,5", "1.5"),
        ("A-7", "7"),
    ],
    "contains": [
        ("It is in Oslo, I think.", "oslo"),
        ("我住在台北市", "台北"),
        ("Use C#.", "c#"),
        ("at 12.", "12"),
        ("Ada's", "ada"),
    ],
    "choice": [
        ("B", "b"),
        ("The answer is B because x", "B"),
        ("B is correct", "B"),
        ("(B) Oslo", "B"),
        ("The answer is **B**.", "B"),
        ("B. Oslo", "(b)"),
        ("I pick (b)", "B"),
        ("2)", "2"),
        ("Oslo", "oslo"),
    ],
}
WRONG = {
    "text": [
        ("the cat", "cat"),
        ("35", "3.5"),
        ("4", "-4"),
        ("C", "C++"),
        ("", "."),
        ("!", "?"),
        ("5", "5%"),
        (".5", "5"),
    ],
    "number": [
        ("3", "-3"),
        ("2,5", "1,5"),
        ("9:30", "10:30"),
        ("", "0"),
        ("1.2.3", "1.2.4"),
        ("1/0", "1"),
        ("4 or 5", "4"),
        ("0.1", "0.10000000000000001"),
    ],
    "contains": [
        ("120", "12"),
        ("-12", "12"),
        ("1.25", "25"),
        ("12.5", "12"),
        ("not", "no"),
        ("C++", "C"),
        ("can't", "can"),
        ("", "a"),
    ],
    "choice": [
        ("A dog", "A"),
        ("It is not (A)", "A"),
        ("1:30", "1:45"),
        ("A or B", "A"),
        ("(a) or (b)", "B"),
        ("A, B", "A"),
        ("", "A"),
        ("B", "A"),
        ("The answer is a dog", "A"),
        ("1.5", "1"),
        ("x y", "p q"),
    ],
}


@pytest.mark.parametrize("scorer", RIGHT)
def test_a_scorer_accepts_what_it_should_and_nothing_near_it(scorer):
    assert [pair for pair in RIGHT[scorer] if sim.score(*pair, scorer=scorer) != 1] == []
    assert [pair for pair in WRONG[scorer] if sim.score(*pair, scorer=scorer) != 0] == []


@given(
    st.text(),
    st.text(min_size=1).filter(str.strip),
    st.sampled_from(sorted(SCORERS.keys() - {"similarity", "llm"})),
)
def test_any_text_gets_a_score_and_a_right_answer_a_full_one(prediction, answer, scorer):
    assert 0 <= sim.score(prediction, [answer], scorer) <= 1
    assert sim.score(answer, [prediction or "x", answer], scorer) == 1


def test_f1_is_the_harmonic_mean_of_precision_and_recall():
    rng = Random(0)
    for _ in range(200):
        said, wanted = (rng.choices(["tea", "cat", "-1", "1", "2.5"], k=rng.randint(1, 6)) for _ in range(2))
        shared = sum(min(said.count(word), wanted.count(word)) for word in set(said))
        expected = shared and 2 / (len(said) / shared + len(wanted) / shared)
        assert sim.score(", ".join(said).upper(), ["other", " ".join(wanted)], "f1") == pytest.approx(
            expected
        )


def test_a_threshold_decides_what_is_an_error():
    judges = [task_of(load_config("demo", ["scorer=f1", *more])).judge for more in ([], ["f1.threshold=0.7"])]
    cases = [Case(Query("?"), "green tea", ["tea"])]
    assert [judge.verdicts(cases) for judge in judges] == [[True], [False]]


def test_similarity_is_the_cosine_of_mean_pooled_states(tmp_path):
    texts, tokenizer = (
        ["green tea", "black tea please", "cats"],
        word_tokenizer(["green", "black", "tea", "please", "cats"]),
    )
    torch.manual_seed(0)
    BertModel(
        BertConfig(vocab_size=len(tokenizer), hidden_size=12, num_hidden_layers=1, num_attention_heads=3)
    ).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    batch = AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(tmp_path)(
        batch["input_ids"], batch["attention_mask"]
    ).last_hidden_state
    sums = (states * batch["attention_mask"][..., None]).sum(1)
    luck = torch.get_rng_state()
    found = sim.score(texts[0], texts[1:], "similarity", model=str(tmp_path))
    assert found == pytest.approx(torch.cosine_similarity(sums[:1], sums[1:]).max().item(), abs=1e-5)
    assert 0 < found < 1 and torch.equal(luck, torch.get_rng_state())
    with pytest.raises(sim.InputError, match=r"similarity\.model=.* is not a folder"):
        sim.score("a", "b", "similarity", model=str(tmp_path / "none"))


def test_a_function_is_a_scorer(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def half(prediction, answers):\n    return 0.5 * (prediction in answers)\n"
    )
    reference = f"{tmp_path}/mine.py:half"
    assert sim.score("a", "a", reference) == sim.score("a", "b", lambda *_: 0.5) == 0.5
    configs = (load_config("demo", {"scorer": reference} | more) for more in ({}, {"half.threshold": 0.5}))
    cases = [Case(Query("?"), "a", ["a"])]
    assert [task_of(config).judge.verdicts(cases) for config in configs] == [[False], [True]]
    with pytest.raises(Exception, match="returned None; a score is from 0 to 1"):
        sim.score("a", "a", lambda *_: None)


@pytest.mark.parametrize("arguments", [("a", []), (None, "a"), ("7", 7), ("a", "a", "rouge")])
def test_what_cannot_be_scored_is_refused(arguments):
    with pytest.raises(sim.InputError):
        sim.score(*arguments)
