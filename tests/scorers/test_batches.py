import numpy as np
import pytest

from cluster.errors import TrainingError
from sim.core.samples import Sample
from sim.scorers.base import Case, Scorer
from sim.scorers.judge import Judge
from strategies import Answer, Query


class Unsure(Scorer):
    """It cannot tell for a question that ends in two question marks, and keeps the batches that it got."""

    def __init__(self, options=None):
        super().__init__(options)
        self.batches = []

    def score_batch(self, cases):
        self.batches.append(list(cases))
        return [None if "??" in case.query.question else case.prediction in case.answers for case in cases]


def test_a_scorer_gets_one_batch_with_the_queries_and_none_of_what_is_decided_without_it():
    judge = Judge(Unsure(), abstention="none")
    samples = [
        Sample("a?", "in a", ("x",)),
        Sample("b??", answers=("x",)),
        Sample("c?", answers=()),
        Sample("d?", answers=("The X",), scorer="squad"),
        Sample("e?", judged=False),
        Sample("f?", answers=("y",)),
    ]
    outcomes = judge.outcomes(samples, [Answer("x")] * 6)
    assert [outcome.correct for outcome in outcomes] == [True, None, False, True, None, False]
    assert judge.scorer.batches == [[Case(samples[n].query, "x", samples[n].answers) for n in (0, 1, 5)]]


def test_a_reply_that_cannot_be_told_is_neither_stale_nor_a_disliked_one():
    samples = [
        sample
        for question in ("a?", "a??")
        for sample in (
            Sample(question, answers=("y",), outdated=("x",)),
            Sample(question, judged=False, rejected="x"),
        )
    ]
    outcomes = Judge(Unsure()).outcomes(samples, [Answer("x")] * 4)
    assert [outcome.correct for outcome in outcomes] == [False, False, None, None]
    assert [outcome.is_stale for outcome in outcomes] == [True, False, False, False]


def verdicts_from(returned):
    class Fixed(Scorer):
        def score_batch(self, cases):
            return returned

    return Judge(Fixed(Fixed.Options(threshold=0.5))).verdicts([Case(Query("?"), "x", ["x"])] * 2)


def test_scores_may_come_as_an_array():
    assert verdicts_from(np.array([0.5, 0.4])) == [True, False]


@pytest.mark.parametrize("returned", [None, 1.0, [1.0], [1, 1, 1], [1, 2], [1, "yes"], [1, float("nan")]])
def test_anything_but_a_score_for_each_case_is_refused(returned):
    with pytest.raises(TrainingError, match="'fixed' returned"):
        verdicts_from(returned)
