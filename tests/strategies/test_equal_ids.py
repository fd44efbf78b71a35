"""Two questions stay two where a tokenizer gives them the same ids."""

from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.deployment.schedule import Pending, Schedule
from strategies import Example, Feedback, ReplayMemory, Reservoir

UNKNOWN = (3, 2, 1)


def row(question, answer, context=""):
    return Example(UNKNOWN, (2, 1), (answer,), question=question, context=context)


def waiting(*feedback):
    schedule = Schedule(ResolvedConfig(load_config("demo", {})))
    schedule.receive_feedback(1, feedback, ranks_are_free=False)
    return [(entry.example.question, *entry.example.answers) for entry in schedule.backlog.waiting]


def test_examples_of_different_texts_are_different():
    assert len({row("你好", "yes"), row("再见", "yes"), row("再见", "yes", context="早上")}) == 3


def test_pending_feedback_is_replaced_only_by_feedback_on_the_same_question():
    rows = [row("你好 a", "one"), row("再见", "two"), row(" 你好  A", "three")]
    assert waiting(*(Pending(Feedback(verdict=False), row) for row in rows)) == [
        ("再见", "two"),
        (" 你好  A", "three"),
    ]


def test_taking_back_a_thumbs_up_spares_another_question():
    first, second = row("你好", "yes"), row("再见", "yes")
    liked = [Pending(Feedback(id, verdict=True), row) for id, row in enumerate([first, second])]
    assert waiting(*liked, Pending(Feedback(1, verdict=False))) == [("你好", "yes")]


def test_the_replay_memory_drops_only_what_is_contradicted():
    old = [row("你好", "one"), row("再见", "two"), row("你好", "three", context="早上")]
    memory = ReplayMemory(Reservoir(5, old[:]), Reservoir(5), 0.5)
    memory.drop_contradicted([row("你好", "one"), row("再见", "new")])
    assert [row.answers for row in memory.rows] == [("one",), ("three",)]
