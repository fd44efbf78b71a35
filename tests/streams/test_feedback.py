from dataclasses import replace
from math import ceil

import pandas as pd
import pytest
from scipy.stats import binomtest

from sim.core.samples import Reply, Sample
from sim.data.pools import StreamPool
from sim.resolve.load import load_config
from sim.runtime.simulator import Simulator, SimulatorSpec
from sim.scorers.base import Scorer
from sim.scorers.judge import Judge
from sim.streams.builtin import Log
from strategies import Answer, Feedback
from strategies.feedback import interpret
from tests.support import simulators

LOG = [Sample(str(n), "", (f"label {n % 5}",), id=str(n), kind="answerable") for n in range(3000)]


def simulator_of(log=LOG, **feedback):
    config = load_config(
        "demo", {"feedback": feedback, "stream": {"size": 1000, "episodes": ceil(len(log) / 1000)}}
    )
    return simulators.start_simulator(config, StreamPool((), (), {}, log), {}, Log)


def right_answer(query):
    return f"label {int(query.question) % 5}"


def serve(simulator, right):
    """The feedback that arrives, with None where it says only that none will come."""
    feedback = simulators.serve(simulator, right_answer if right else lambda query: "no")
    return [None if entry == Feedback(entry.id) else entry for entry in feedback]


def metrics(simulator, update=None, reply=lambda query: "no"):
    return simulators.evaluate(simulator, reply, size=0, update=update)


def test_a_share_of_right_and_of_wrong_answers_gets_feedback():
    simulator = simulator_of(share=0.3)
    for right in (False, True):
        assert binomtest(len(list(filter(None, serve(simulator, right)))), 1000, 0.3).pvalue > 0.01
    assert metrics(simulator)["csr"] == 50
    assert not any(serve(simulator_of(share=0), right=True))


def test_an_unjudged_query_gets_no_feedback_lends_no_label_and_is_in_no_accuracy():
    unjudged = [
        replace(item, kind=kind, answers=(), judged=False) for item in LOG[:9] for kind in ("ood", "unjudged")
    ]
    simulator = simulator_of([*LOG[:10], *unjudged], wrong=1)
    feedback = serve(simulator, right=True)
    assert [bool(entry and entry.answers) for entry in feedback] == [True] * 10 + [False] * 18
    assert simulator.eval_queries(99, update=1) == []
    assert metrics(simulator)["csr"] == 100
    simulator = simulator_of(unjudged)
    assert not any(serve(simulator, right=True))
    assert set(metrics(simulator, 1).values()) == {None}


def test_an_update_answers_for_the_errors_that_refused_ones_left_it():
    simulator = simulator_of()
    asked = []
    for episode, retried in enumerate((0, 1, 0), 1):
        serve(simulator, right=False)
        asked.append(len(simulator.eval_queries(0, episode, retried)))
    assert asked == [1000, 2000, 1000]


def test_a_wrong_label_makes_a_right_answer_an_error_to_the_strategy_alone():
    simulator = simulator_of(wrong=0.2)
    feedback = serve(simulator, right=True)
    wrong = [entry.answers != item.answers for entry, item in zip(feedback, LOG, strict=False)]
    assert wrong == [not interpret(entry).verdict for entry in feedback]
    assert binomtest(sum(wrong), 1000, 0.2).pvalue > 0.01
    assert (metrics(simulator)["csr"], metrics(simulator, update=1)["efr"]) == (100, None)


def test_a_stream_of_one_label_has_no_wrong_one():
    log = [replace(item, answers=("label 0",)) for item in LOG[:9]]
    assert {entry.answers for entry in serve(simulator_of(log, wrong=1), right=False)} == {("label 0",)}


def test_late_feedback_and_its_update_are_about_the_earlier_episode():
    simulator = simulator_of(delay=2, share=0.5)
    arrived = [serve(simulator, right=False) for _ in range(3)]
    assert arrived == [[], [], serve(simulator_of(share=0.5), right=False)]
    fixed = metrics(simulator, 3, lambda query: "label 0" if int(query.question) < 1000 else "no")
    assert fixed["efr"] == pytest.approx(20)


def test_feedback_carries_the_reply_its_verdict_and_the_rejected_side_of_a_pair():
    log = [
        replace(LOG[0], rejected="worse", logged="worse", time=1.0, feedback_time=1.5),
        replace(LOG[1], time=2.0),
        replace(LOG[2], answers=(), judged=False, rejected="label 0", time=3.0),
        replace(LOG[3], answers=(), judged=False, rejected="worse", time=4.0),
    ]
    feedback = simulators.serve(simulator_of(log), lambda query: "label 0")
    assert [(entry.query, entry.reply) for entry in feedback] == [(item.query, "label 0") for item in log]
    assert feedback[0].about == "worse"
    assert [
        (entry.answers, entry.verdict, entry.correct, entry.rejected, entry.time) for entry in feedback
    ] == [
        (("label 0",), True, None, "worse", 1.5),
        (("label 1",), False, None, None, 2.0),
        (None, None, False, "label 0", 3.0),
        (None, None, None, "worse", 4.0),
    ]


class Counting(Scorer):
    """It cannot tell for every third question, and counts what it is asked."""

    cases = 0

    def score_batch(self, cases):
        self.cases += len(cases)
        return [case.prediction in case.answers if int(case.query.question) % 3 else None for case in cases]


def test_a_reply_is_scored_once_even_if_the_run_resumes_before_its_feedback():
    def start():
        config = load_config("demo", {"feedback.delay": 1, "stream": {"size": 3, "episodes": 2}})
        simulator, scorer = Simulator(), Counting()
        pool = StreamPool((), (), {}, LOG[:6])
        simulator.start(SimulatorSpec(config, Log, Log.Options(), pool, {}, Judge(scorer), []))
        return simulator, scorer

    def answer(simulator, version):
        queries = simulator.queries()
        return simulator.score(
            [Reply(int(query.question), query, Answer("label 1"), version) for query in queries]
        )

    (first, _), (resumed, scorer) = start(), start()
    rows = pd.DataFrame(answer(first, version=7)).astype({"correct": float}).to_dict("records")
    assert [reply.id for reply in resumed.resume(rows, [], [{}, {}], [])] == [0, 1, 2]
    answer(first, version=8), answer(resumed, version=8)
    feedback, _ = resumed.feedback()
    assert feedback == first.feedback()[0]
    assert [(entry.verdict, entry.version) for entry in feedback] == [(None, 7), (True, 7), (False, 7)]
    assert scorer.cases == 3


def test_simulated_thumbs_stars_and_comments_give_no_answer_away():
    def reply(query):
        return [right_answer(query), f"{right_answer(query)} and a lot more", "no"][int(query.question) % 3]

    thumbs = simulators.serve(simulator_of(corrections=0.25, comments=0.5), reply)
    bare = [feedback for feedback in thumbs if feedback.answers is None]
    assert binomtest(len(bare), len(thumbs), 0.75).pvalue > 0.001
    assert all(feedback.correct == (feedback.id % 3 == 0) for feedback in bare)
    comments = [(feedback.id % 3, feedback.comment) for feedback in thumbs if feedback.comment]
    assert set(comments) == {(1, "too long"), (2, "too short")}
    assert binomtest(len(comments), 666, 0.5).pvalue > 0.001

    stars = simulators.serve(simulator_of(corrections=0, stars=True), reply)
    assert {(said.id % 3, said.score, said.correct) for said in stars} == {
        (0, 1, True),
        (1, 0.5, None),
        (2, 0, False),
    }
    turned = simulators.serve(simulator_of(corrections=0, wrong=1), reply)
    assert all(feedback.correct == (feedback.id % 3 != 0) for feedback in turned)
