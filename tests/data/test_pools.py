from collections import defaultdict
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from sim.config.data import ROLES
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.data.pools import build_pools, pretraining_samples
from sim.data.split import SHARES, shares_articles, split_corpus
from sim.resolve.load import load_config
from sim.scorers.normalise import normalise
from sim.tasks.qa.fitting import fit_window
from sim.tasks.qa.hotpot import fit_paragraphs
from sim.tasks.qa.layouts import Paragraph, Record
from sim.tasks.qa.task import QA
from tests.support.assets import assets_of, unopened_task


class WordTask(QA):
    """The QA task, for a model whose tokens are words."""

    language_model = SimpleNamespace(can_say=lambda answer: len(answer.split()) < 20)

    def __init__(self, limit, pool_size=999, pool="test"):
        sections = {"model": {"name": "words"}, "data": {"pool_size": pool_size}, "eval": {"pool": pool}}
        super().__init__(QA.Options(), Config(**sections))
        self.spare_tokens = words_left(limit)

    def untrainable_reason(self, answers, scorer):
        return None


def words_left(limit):
    return lambda question, context: limit - len(question.split()) - len(context.split())


def split_of(corpus, seed, by="article"):
    return split_corpus(corpus, WordTask(0).group, seed, by)


def corpus_of(titled_by_role=False, **contexts):
    """Two questions about each numbered context; the roles spell a context differently."""
    return {role: {} for role in ROLES} | {
        role: {
            role: [
                Record(
                    f"{q}?",
                    f"Text{' ' * len(role)}{n}",
                    (str(n),),
                    id=f"{n}{q}",
                    article=f"{role * titled_by_role} {n % 7}",
                )
                for n in numbers
                for q in "ab"
            ]
        }
        for role, numbers in contexts.items()
        if numbers
    }


def pools_of_each_context(split):
    found = defaultdict(set)
    for pool, roles in split.items():
        for record in (record for sources in roles.values() for rows in sources.values() for record in rows):
            found[tuple(record.context.lower().split())].add(pool)
    return found


@pytest.fixture(scope="module")
def real_corpus(real_data):
    return unopened_task(dir=str(real_data)).read_corpus()


@given(st.fixed_dictionaries(dict.fromkeys(SHARES, st.sets(st.integers(0, 50)))), st.integers())
def test_every_context_is_in_exactly_one_pool(contexts, seed):
    for corpus, by in (
        (corpus_of(**contexts), "context"),
        (corpus_of(titled_by_role=True, **contexts), "article"),
    ):
        found = pools_of_each_context(split_of(corpus, seed, by))
        assert [len(pools) for pools in found.values()] == [1] * len(set().union(*contexts.values()))


def pools_of_each_article(split):
    found = defaultdict(set)
    for pool, roles in split.items():
        for record in (record for sources in roles.values() for rows in sources.values() for record in rows):
            found[record.article].add(pool)
    return found


def assert_held_out_articles_are_whole(split):
    found = pools_of_each_article(split)
    for pool in ("test", "validation", "calibration"):
        assert {frozenset(pools) for name, pools in found.items() if name and pool in pools} == {
            frozenset([pool])
        }


@given(st.sampled_from([["upstream"], ["upstream", "evolving"], list(SHARES)]), st.integers())
def test_held_out_pools_take_whole_articles(roles, seed):
    contexts = {role: range(100 * n, 100 * n + 40) for n, role in enumerate(roles)}
    split = split_of(corpus_of(titled_by_role=True, **contexts), seed)
    assert_held_out_articles_are_whole(split)
    assert all(split[pool]["upstream"] for pool in ("stream", "memory", "validation_stream"))
    assert not shares_articles(split)


def test_too_few_articles_still_fill_the_pools_and_are_reported():
    pools = build_pools(WordTask(9, 99, "validation"), corpus_of(upstream=[7 * n + n % 2 for n in range(60)]))
    assert pools.held_out["ukr"] and pools.calibration and pools.shares_articles


@pytest.mark.slow
def test_no_real_context_is_in_two_pools(real_corpus):
    split = split_of(real_corpus, 0)
    assert {len(pools) for pools in pools_of_each_context(split).values()} == {1}
    articles = {pool: {r.article for r in split[pool]["evolving"]["dev-v2.0"]} for pool in split}
    tested = articles.pop("test")
    assert len(tested) == 3
    assert_held_out_articles_are_whole(split)


def test_the_split_follows_its_seed_and_not_the_order_of_rows():
    corpus = corpus_of(upstream=range(60))
    backwards = corpus | {"upstream": {"upstream": corpus["upstream"]["upstream"][::-1]}}
    assert split_of(corpus, 1) == split_of(backwards, 1) != split_of(corpus, 2)


def test_upstream_tests_and_training_are_kept_apart():
    corpus = corpus_of(upstream=range(60), upstream_test=range(40, 90))
    for pool in ("test", "validation"):
        pools = build_pools(WordTask(9, pool=pool), corpus)
        assert {item.source for item in [*pools.held_out["ukr"], *pools.calibration]} == {"upstream_test"}
    training, _ = pretraining_samples(WordTask(9), corpus, 5)
    assert {int(item.answers[0]) for item in training} == set(range(40))


def test_validation_has_its_own_stream():
    corpus = corpus_of(upstream=range(60))
    test, validation = (build_pools(WordTask(9, pool=pool), corpus) for pool in ("test", "validation"))
    assert not set(test.stream.upstream) & set(validation.stream.upstream)


@pytest.mark.slow
def test_a_quarter_of_the_real_data_fills_every_pool(real_corpus):
    quarter = {
        role: {name: rows[: len(rows) // 4] for name, rows in sources.items()}
        for role, sources in real_corpus.items()
    }
    pools = build_pools(WordTask(170, pool_size=100), quarter)
    assert min(map(len, [*pools.held_out.values(), pools.memory, pools.stream.evolving])) >= 50


@pytest.mark.parametrize(("count", "limit", "cause"), [(1, 9, "too few distinct"), (60, 1, "do not fit")])
def test_an_empty_pool_is_explained(count, limit, cause):
    with pytest.raises(InputError, match=cause):
        build_pools(WordTask(limit), corpus_of(upstream=range(count)))


@given(st.integers(0, 300), st.integers(0, 300), st.integers(10, 80), st.integers())
def test_a_window_holds_the_answer_and_fits(before, after, limit, seed):
    record = Record("Which one?", "word " * before + "the Answer" + " word" * after, ("the Answer",))
    window = fit_window(record, words_left(limit), Random(seed))
    assert "the Answer" in window
    assert window in record.context
    assert words_left(limit)(record.question, window) >= 0


def test_the_answer_has_no_fixed_place_in_its_window():
    record = Record("?", "word " * 200 + "answer" + " word" * 200, ("answer",))
    places = {
        fit_window(record, words_left(41), Random(seed)).split().index("answer") // 10 for seed in range(60)
    }
    assert places == {0, 1, 2, 3}


def test_hotpot_never_calls_an_answer_missing_that_is_there_or_is_yes():
    filler = [Paragraph(f"F{n}", ("Nothing here.", "Nor here."), frozenset()) for n in range(6)]
    support = Paragraph("S", ("Ada wrote it.",), frozenset({0}))
    record = Record("Who?", "", ("Ada",), paragraphs=(support, *filler))
    leaking = replace(record, paragraphs=(Paragraph("L", ("Ada again.",), frozenset()), *record.paragraphs))

    def labels(record):
        return {fit_paragraphs(record, words_left(20), Random(seed))[1] for seed in range(30)}

    assert labels(record) == {("Ada",), ()}
    assert labels(leaking) == {("Ada",)}
    assert labels(replace(record, answers=("yes",))) == {("yes",)}


@pytest.mark.slow
@pytest.mark.parametrize("limit", [170, 600])
def test_real_hotpot_keeps_its_support_and_length_does_not_tell_the_label(real_corpus, limit):
    lengths = {True: [], False: []}
    for record in real_corpus["evolving"]["hotpot_distractor"]:
        if fitted := fit_paragraphs(record, words_left(limit), Random(record.id)):
            context, answers = fitted
            lengths[bool(answers)].append(len(f"{record.question} {context}".split()))
            support = [p.sentences[i].strip() for p in record.paragraphs for i in p.supporting]
            if answers:
                assert all(sentence in context for sentence in support)
            else:
                assert normalise(record.answers[0]) not in normalise(context)
    auroc = mannwhitneyu(lengths[True], lengths[False]).statistic / (len(lengths[True]) * len(lengths[False]))
    assert min(map(len, lengths.values())) > 300
    assert 0.4 < auroc < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["test", "validation"])
def test_the_demo_warns_of_its_data_only_when_far_more_is_asked_for(pool):
    def warnings(**settings):
        config = load_config("demo", {"eval.pool": pool} | settings)
        return assets_of(config).warnings

    assert warnings() == []
    assert "smaller than eval.size=400" in warnings(**{"eval.size": 400})[0]
