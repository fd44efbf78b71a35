from dataclasses import replace

import pytest
from scipy.stats import binomtest

from sim.actors.messages import Answers
from sim.runtime.simulator import Simulator
from sim.resolve.load import load_config
from sim.data.pools import StreamPool
from sim.tasks.qa.records import Sample

LOG = [Sample(str(n), "answerable", "log", str(n), "", (f"label {n % 5}",)) for n in range(3000)]


def simulator_of(log=LOG, **feedback):
    simulator = Simulator()
    config = load_config("demo", {"feedback": feedback, "stream.size": 1000})
    simulator.start(StreamPool((), (), {}, log), {}, config)
    return simulator


def serve(simulator, right):
    replies = [f"label {int(query.question) % 5}" if right else "no" for query in simulator.emit()]
    simulator.grade(Answers(replies, 0, 0))
    return simulator.feedback()


def metrics(simulator, update=None, reply=lambda query: "no"):
    return simulator.mark(Answers(list(map(reply, simulator.set_exam(update, 0))), 0, 0)).metrics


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
    assert simulator.set_exam(1, 99) == []
    assert metrics(simulator)["csr"] == 100
    simulator = simulator_of(unjudged)
    assert not any(serve(simulator, right=True))
    assert set(metrics(simulator, 1).values()) == {None}


def test_an_update_answers_for_the_errors_that_refused_ones_left_it():
    simulator = simulator_of()
    asked = []
    for episode, retried in enumerate((0, 1, 0), 1):
        serve(simulator, right=False)
        asked.append(len(simulator.set_exam(episode, 0, retried)))
    assert asked == [1000, 2000, 1000]


def test_a_wrong_label_makes_a_right_answer_an_error_to_the_strategy_alone():
    simulator = simulator_of(wrong=0.2)
    feedback = serve(simulator, right=True)
    wrong = [entry.answers != item.answers for entry, item in zip(feedback, LOG, strict=False)]
    assert wrong == [not entry.correct for entry in feedback]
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
