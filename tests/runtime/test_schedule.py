import json
from random import Random

import pytest
from pydantic import TypeAdapter

from cluster.errors import TrainingError
from cluster.handles import LocalHandle
from sim.core.errors import InputError
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.deployment.schedule import Backlog, Pending, Schedule, episode_of
from sim.runtime.server import Server, ServerSpec
from strategies import Example, Feedback, Query


def judged(question, answers, correct, is_trainable=True):
    return Pending(
        Feedback(verdict=correct),
        Example((ord(question),), (), answers, question=question, is_trainable=is_trainable),
    )


def server_of(task, settings):
    """One that has feedback on an error, and no ranks."""
    server, resolved = Server(cores=1, on_gpu=False), ResolvedConfig(load_config("demo", settings))
    server.start(ServerSpec(resolved, task, "torch", gate_samples={}, known={}), LocalHandle(None))
    (reply,) = server.answer([Query("who?", "ada")])
    server.feedback([Feedback(reply.id, correct=False)], examples=[])
    return server


def schedule_of(settings, backlog=None):
    schedule = Schedule(ResolvedConfig(load_config("demo", {"stream.episodes": 999} | settings)))
    if backlog:
        schedule.load(backlog)
    return schedule


def update_of(schedule):
    return episode_of(schedule.backlog.decided, schedule.backlog.training)


def everything(schedule):
    return [entry.example for entry in schedule.backlog.training]


def decisions(schedule, episodes, first=1, refused=False):
    """An episode is a text: x for a reported error, . for a right answer, and ? for an unreported error."""
    decided = []
    for number, marks in enumerate(episodes, first):
        schedule.receive_feedback(
            number, [Pending(Feedback()) if m == "?" else judged(m, (), m == ".") for m in marks], True
        )
        if schedule.backlog.decided:
            decided.append((number, len(update_of(schedule).errors)))
            schedule.backlog.decided = None
            schedule.settle(left_out=everything(schedule) if refused else ())
    return decided


def noisy(*rates):
    rng = Random(0)
    return ["".join("x" if rng.random() < rate else "." for _ in range(32)) for rate in rates]


EPISODES = ["x...", "x?x.", "....", "xxx.", "xx..", "x???"]
RATE = {"params.error_rate.window": 6, "params.error_rate.limit": 0.5}


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [(1, 1), (2, 2), (3, 0), (4, 3), (5, 2), (6, 1)]),
        ({"params.every.episodes": 4}, [(4, 6)]),
        ({"trigger": "growth", "params.growth.share": 1}, [(1, 1), (2, 2), (4, 3)]),
        (
            {"trigger": "growth", "strategy": "retrain", "stream.episodes": 6},
            [(1, 1), (2, 2), (3, 0), (5, 5), (6, 1)],
        ),
        ({"trigger": "errors", "params.errors.count": 3}, [(2, 3), (4, 3), (6, 3)]),
        ({"trigger": "error_rate"} | RATE, [(4, 6)]),
        ({"trigger": "every+errors", "params.every.episodes": 3, "params.errors.count": 5}, [(3, 3), (5, 5)]),
        ({"stream.episodes": 6, "update.lag": 4}, [(1, 1), (2, 2)]),
        ({"stream.episodes": 6, "update.lag": 4, "strategy": "offline"}, [(6, 9)]),
    ],
)
def test_decisions_against_a_count_by_hand(settings, wanted):
    assert decisions(schedule_of(settings), EPISODES) == wanted


@pytest.mark.parametrize(("retries", "wanted"), [(0, [1, 2, 0, 3, 2, 1]), (2, [1, 3, 3, 5, 5, 6])])
def test_the_feedback_of_a_refused_update_joins_the_next_ones(retries, wanted):
    schedule = schedule_of({"gate.retries": retries})
    assert [errors for _, errors in decisions(schedule, EPISODES, refused=True)] == wanted
    assert decisions(schedule, ["x", "x"], first=7) == [(7, 1 + sum([2, 1][:retries])), (8, 1)]


@pytest.mark.parametrize("refused_between", [False, True])
@pytest.mark.parametrize("newest_is_right", [False, True])
def test_newer_feedback_on_a_question_replaces_what_it_contradicts(newest_is_right, refused_between):
    schedule = schedule_of({"params.every.episodes": 2 - refused_between})
    schedule.receive_feedback(
        1, [judged("q", ("old",), not newest_is_right), judged("r", ("other",), False)], True
    )
    if refused_between:
        schedule.settle(left_out=everything(schedule))
    schedule = schedule_of({"params.every.episodes": 2 - refused_between}, schedule.backlog)  # As if resumed.
    schedule.receive_feedback(2, [judged("q", ("new",), newest_is_right)], True)
    episode = update_of(schedule)
    assert {row.answers for row in (*episode.errors, *episode.successes)} == {("other",), ("new",)}
    assert len(episode.successes) == newest_is_right


def test_an_error_that_cannot_be_learned_sets_off_an_update_and_is_marked():
    schedule = schedule_of({"trigger": "errors", "params.errors.count": 1})
    schedule.receive_feedback(1, [judged("q", ("too long",), False, is_trainable=False)], True)
    assert [row.is_trainable for row in update_of(schedule).errors] == [False]


def test_a_thumbs_down_on_another_reply_waits_through_a_checkpoint_and_sets_off_no_update():
    disliked = Feedback(0, query=Query("q"), reply="mine", version=0, rejected="logged")
    schedule = schedule_of({})
    schedule.receive_feedback(1, [Pending(disliked)], True)
    assert schedule.backlog.decided is None
    stored = json.dumps(schedule.backlog, default=vars)
    schedule = schedule_of({}, TypeAdapter(Backlog).validate_json(stored))
    schedule.receive_feedback(2, [error := judged("r", ("right",), False)], True)
    episode = update_of(schedule)
    assert (episode.feedback, episode.errors) == ([disliked, error.feedback], [error.example])


def test_drift_reacts_to_a_rise_and_not_to_a_steady_rate_or_a_fall():
    episodes = noisy(*[0.5] * 20, *[0.1] * 20, *[0.6] * 3)
    assert decisions(schedule_of({"trigger": "drift"}), episodes)[0][0] in (41, 42)


@pytest.mark.parametrize("trigger", ["every", "errors", "error_rate", "drift"])
def test_a_new_schedule_goes_on_from_the_backlog_alone(trigger):
    settings, episodes = {"trigger": trigger, "params.every.episodes": 5}, noisy(*[0.1] * 12, *[0.7] * 9)
    whole, first = decisions(schedule_of(settings), episodes), schedule_of(settings)
    before = decisions(first, episodes[:12])
    after = decisions(schedule_of(settings, first.backlog), episodes[12:], first=13)
    assert after
    assert before + after == whole


def test_a_users_trigger_has_options_and_its_faults_are_traced_to_its_line(task, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import strategies\nclass Divide(strategies.Trigger):\n"
        "    class Options(strategies.Options):\n        by: int = 1\n"
        "    def is_due(self): return 1 / self.options.by > 0"
    )
    settings = {"trigger": f"{tmp_path}/mine.py:Divide"}
    assert decisions(schedule_of(settings), ["x"]) == [(1, 1)]
    with pytest.raises(TrainingError, match=r"(?s)your code raised ZeroDivisionError.*mine.py\", line 5"):
        server_of(task, settings | {"params.divide.by": 0}).poll()


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ("demo", {"trigger": "eror_rate"}, "Did you mean 'error_rate'"),
        ("demo", {"params.errors.cuont": 3}, "Did you mean 'params.errors.count'"),
        ("demo", {"trigger": "strategies.er:ER"}, "not a subclass of strategies.Trigger"),
        ("dialogue", {"gate.budget": 3}, "gate.budget cannot be set: .* task=dialogue serves no queries"),
    ],
)
def test_bad_settings_are_named(config, settings, message):
    with pytest.raises(InputError, match=message):
        load_config(config, settings)
