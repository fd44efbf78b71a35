"""Requests join and leave a server's decoding between tokens, and get the replies that they would alone."""

import gc
import json
import weakref
from contextlib import nullcontext
from threading import current_thread

import pytest

from cluster.rank import save_responder
from sim.models.continuous import Decoder
from sim.runtime.deployment import answering
from sim.runtime.deployment.answering import Answering
from sim.runtime.deployment.replica import Replica
from sim.runtime.requests import (
    Completion,
    FeedbackRequest,
    Progress,
    QueryRequest,
    RestoreRequest,
    StatusRequest,
)
from sim.runtime.versions.version import Version
from strategies import Feedback, Query
from tests.extending.plugins import Silencer
from tests.support.service import service
from tests.support.tiny import task_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUESTIONS = {"first": "who is it", "second": "who was there", "third": "why"}
TOKENS = 6


@pytest.fixture
def start(models, tmp_path, monkeypatch):
    monkeypatch.setattr(answering, "LONGEST_TURN", 0)  # One token a call.
    rows = (json.dumps({"input": f"q{number}", "answer": "a"}) for number in range(60))
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    settings = {
        "task": "generate",
        "model": {"name": str(models / "gpt2"), "max_input_tokens": 32, "max_answer_tokens": TOKENS},
        "data.upstream": str(tmp_path / "rows.jsonl"),
        "params.memory.encoder": None,
        "update.lr": 0.1,
        "cluster.local": True,
    }
    return lambda name, strategy: service(tmp_path / name, None, settings | {"strategy": strategy}, "demo")


def asking(*keys):
    return {key: QueryRequest(Query(QUESTIONS[key])) for key in keys}


def until_answered(caller, count):
    results = {}
    while len(results) < count:
        assert caller.service.seconds_to_wait() == 0
        results |= caller.service.handle({})
    return results


def release_during_first_reply(caller):
    corrected = FeedbackRequest(Feedback(caller.ask(QUESTIONS["third"]).id, ("ada",)))
    caller.service.handle({"feedback": corrected} | asking("first"))
    while caller.service.live == 0:
        caller.wait_for_ranks()
        caller.service.end_episode_if_due()


def texts_alone(start):
    with start("alone", "frozen") as caller:
        return {key: caller.ask(question).text for key, question in QUESTIONS.items()}


def test_a_request_joins_one_that_is_under_way_and_nothing_waits_for_them(start):
    with start("server", "frozen") as caller:
        arrivals = [asking("first"), {"status": StatusRequest()}, asking("second", "third")]
        turns = [caller.service.handle(requests) for requests in arrivals + [{}] * (TOKENS - 1)]
        assert caller.service.seconds_to_wait() > 0
    ended = {key: turn for turn, results in enumerate(turns) for key in results}
    assert ended == {"status": 1, "first": TOKENS - 1, "second": TOKENS + 1, "third": TOKENS + 1}
    replies = turns[TOKENS - 1] | turns[-1]
    assert {key: reply.text for key, reply in replies.items()} == texts_alone(start)
    assert [reply.id for reply in replies.values()] == [0, 1, 2]


def test_a_stored_answer_comes_at_once_while_the_model_writes_the_others(start):
    with start("server", "memory") as caller:
        caller.feedback(caller.ask(QUESTIONS["first"]), answer="ada")
        caller.settle()
        at_once = caller.service.handle(asking("first", "second", "third"))
        later = until_answered(caller, 2)
    assert {key: reply.text for key, reply in at_once.items()} == {"first": "ada"}
    assert {key: reply.text for key, reply in later.items()}.items() < texts_alone(start).items()


def test_a_reply_that_a_release_interrupts_is_wholly_the_new_versions(start):
    with start("server", "finetune") as caller:
        release_during_first_reply(caller)
        reply = until_answered(caller, 1)["first"]
        caller.restore(0)
        caller.restore(1)  # That has emptied the cache of answers.
        assert (reply.version, reply.text) == (1, caller.ask(QUESTIONS["first"]).text)
    assert reply.text != texts_alone(start)["first"]


def test_a_failure_of_the_loop_loses_no_request(start, monkeypatch):
    with start("server", "frozen") as caller, monkeypatch.context() as patch:
        caller.service.handle(asking("first", "second"))
        patch.setattr(Decoder, "step", lambda _: 1 / 0)
        results = until_answered(caller, 2)
        patch.undo()
        results["third"] = caller.ask(QUESTIONS["third"])
    assert all(isinstance(result, Completion) for result in results.values())
    assert {key: reply.text for key, reply in results.items()} == texts_alone(start)


def test_a_responders_hook_is_there_while_its_replies_are_written(models):
    task = task_of(models / "gpt2")
    plain = Version.initial(task, "cpu", 999)
    hooked = plain.successor((), [save_responder(Silencer())])
    results = Answering(Replica(hooked), nullcontext).advance(asking("first", "second"))
    wanted, unhooked = (
        Replica(version).complete(list(asking("first", "second").values())) for version in (hooked, plain)
    )
    assert list(results.values()) == wanted
    assert wanted[0].text != unhooked[0].text


def test_a_release_of_the_same_weights_interrupts_no_reply(start):
    with start("server", "memory") as caller:
        release_during_first_reply(caller)
        assert [len(caller.service.handle({})) for _ in range(TOKENS - 1)] == [0] * (TOKENS - 2) + [1]


def test_the_loop_does_not_keep_an_old_version_alive(models):
    replica = Replica(Version.initial(task_of(models / "gpt2"), "cpu", 999))
    serving, old = Answering(replica, nullcontext), weakref.ref(replica.version.module)
    serving.advance(asking("first"))
    serving.switch_to(replica.version.twin(replica.version.task))
    gc.collect()
    assert old() is None


def test_an_update_copies_the_live_model_only_in_the_thread_that_answers(start, monkeypatch):
    threads, twin = [], Version.twin
    monkeypatch.setattr(Version, "twin", lambda *given: threads.append(current_thread()) or twin(*given))
    with start("server", "memory") as caller:
        caller.feedback(caller.ask(QUESTIONS["first"]), answer="ada")
        assert caller.settle() == 1
    assert threads == [current_thread()]


def streaming(**limits):
    return {"stream": QueryRequest(Query(QUESTIONS["first"]), alias="s1", **limits)}


def turns_until(caller, key, requests):
    """Pass requests on as the server's loop does, and return each turn's results until `key` has its last."""
    turns = [caller.service.handle(requests)]
    while isinstance(turns[-1].get(key), Progress | None):
        caller.service.end_episode_if_due()
        turns.append(caller.service.handle({}))
    return turns


@pytest.mark.parametrize("strategy", ["frozen", "memory"])
def test_a_stream_grows_by_a_token_a_turn_within_its_limits(start, strategy):
    with start("server", strategy) as caller:
        caller.feedback(caller.ask(QUESTIONS["third"]), answer="ada")
        caller.settle()
        *growing, last = [turn["stream"].text for turn in turns_until(caller, "stream", streaming())]
    assert last == texts_alone(start)["first"] and len(set(growing)) == TOKENS - 1
    assert all(last.startswith(text) for text in growing)
    with start("limited", "frozen") as caller:
        *growing, short = [
            turn["stream"].text for turn in turns_until(caller, "stream", streaming(max_tokens=2))
        ]
    assert len(short) < len(last) and all(short.startswith(text) for text in growing)


def test_a_release_and_a_restore_wait_for_a_stream_and_new_queries_for_them(start):
    with start("server", "finetune") as caller:
        caller.feedback(caller.ask(QUESTIONS["third"]), answer="ada")
        caller.service.end_episode_if_due()
        caller.service.handle(streaming())
        caller.wait_for_ranks()
        turns = turns_until(caller, "second", asking("second"))
        assert [{turn[key].version for turn in turns if key in turn} for key in ("stream", "second")] == [
            {0},
            {1},
        ]
        caller.restore(0)
        caller.service.handle(streaming())
        *before, last = turns_until(caller, "back", {"back": RestoreRequest(1)})
        ended = before[-1]["stream"]
        assert (type(ended), ended.version, last["back"].live) == (Completion, 0, 1)
