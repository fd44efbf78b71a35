"""What a live deployment promises, without HTTP: feedback, failures, restores, crashes and bounds."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from cluster.errors import ProcessDiedError
from cluster.training.snapshot import Snapshot
from sim.core.samples import Reply
from sim.data.logs.events import events_in, segments_of
from sim.runtime.deployment.inbox import Inbox
from sim.runtime.deployment.schedule import Pending
from sim.runtime.requests import FeedbackRequest, QueryRequest, Receipt
from sim.runtime.versions.store import VersionStore
from sim.tasks.classify.task import Classify
from strategies import Answer, Feedback, Query
from tests.support.command import ROOT
from tests.support.service import service as guarded_service

STEERED = {"strategy": f"er+{ROOT}/tests/support/plugins/steered.py:Steered", "gate.retries": 0}
TEXT, EAGER = "parcel ba be bi", {"update.epochs": 12}


def service(directory, run=None, settings=None, config=None):
    """A service whose clients may add labels."""
    return guarded_service(directory, run, {"serve.new_labels": "accept"} | (settings or {}), config)


def events(folder, kind):
    return [event for file in segments_of(folder) for event in events_in(file) if event["event"] == kind]


def weights(folder, episode):
    stored = Snapshot.read(folder / f"versions/episode-{episode:06}.safetensors")
    return {name: values.tolist() for name, values in stored.weights()}


def test_it_starts_with_the_runs_answers_labels_and_memory(run, tmp_path):
    with service(tmp_path / "server", run.path) as caller:
        assert [caller.ask(text).text for text in run.held_out["question"]] == list(
            run.held_out["prediction"]
        )
    saved = Snapshot.read(tmp_path / "server/versions/episode-000000.safetensors").tree["parts"]
    assert saved == Snapshot.read(run.path / "strategy.safetensors").tree["parts"]
    assert saved["er"]["updates"] == 6


def test_a_repeat_counts_once_and_a_correction_may_follow_a_thumb(run, tmp_path):
    with service(tmp_path / "server", run.path, EAGER) as caller:
        reply = caller.ask(TEXT)
        assert caller.send(*[FeedbackRequest(Feedback(reply.id, correct=False))] * 2) == [
            Receipt(False),
            Receipt(None, counted=False),
        ]
        assert caller.settle() == 0
        assert caller.feedback(reply, answer="Lost") == Receipt(False)
        assert caller.feedback(reply, correct=False, answer="Urgent") == Receipt(False)
        assert caller.feedback(reply, correct=False) == Receipt(None, counted=False)
    with service(tmp_path / "server") as caller:
        assert caller.feedback(reply, answer="Urgent") == Receipt(None, counted=False)
        assert (caller.settle(), caller.ask(TEXT).text) == (1, "Urgent")
        assert vars(caller.status().activity.total) == {"queries": 2, "feedback": 1, "errors": 1}
        assert caller.send(FeedbackRequest(Feedback(2, correct=True)))[0].code == "not_found"
    assert [each["errors"] for each in events(tmp_path / "server", "update")] == [0, 1]


def test_a_thumb_up_that_is_taken_back_is_not_learned(run, tmp_path):
    with service(tmp_path / "server", run.path, {"trigger": "errors", "params.errors.count": 1}) as caller:
        for correct, replies in [
            (True, both := [caller.ask(TEXT), caller.ask("login ba")]),
            (False, both[:1]),
        ]:
            assert all(caller.feedback(reply, correct).correct == correct for reply in replies)
            caller.settle()
    assert [each["successes"] for each in events(tmp_path / "server", "update")] == [1]


@pytest.mark.parametrize(
    ("label", "reason"), [("raise", "your code raised ValueError"), ("diverge", "diverged")]
)
def test_a_failed_update_leaves_no_trace(label, reason, run, tmp_path):
    for name, first in {"failing": label, "clean": None}.items():
        with service(tmp_path / name, run.path, STEERED) as caller:
            before = caller.ask(TEXT)
            caller.feedback(before, correct=False, answer=first)
            assert (caller.settle(), caller.ask(TEXT).text) == (0, before.text)
            assert (reason in caller.status().activity.updates[-1].refusal) == bool(first)
            caller.feedback(before, answer="Urgent")
            assert caller.settle() == 1
    assert weights(tmp_path / "failing", 4) == weights(tmp_path / "clean", 4)


def test_an_update_is_made_again_if_its_ranks_die_while_it_is_stored(run, tmp_path, monkeypatch):
    save = VersionStore.save

    def dying(*arguments):
        monkeypatch.setattr(VersionStore, "save", save)
        raise ProcessDiedError("a rank died")

    for name, method in {"calm": save, "dying": dying}.items():
        with service(tmp_path / name, run.path) as caller:
            monkeypatch.setattr(VersionStore, "save", method)
            caller.feedback(caller.ask(TEXT), answer="Urgent")
            assert caller.settle() == 1
    assert weights(tmp_path / "dying", 2) == weights(tmp_path / "calm", 2) != weights(tmp_path / "calm", 0)


def test_the_gate_refuses_a_version_that_forgets(run, tmp_path):
    with service(
        tmp_path / "server", run.path, EAGER | {"strategy": "finetune", "update.lr": 1, "gate.budget": 20}
    ) as caller:
        caller.feedback(caller.ask("invoice ba be"), answer="Urgent")
        assert caller.settle() == 0
        gate = caller.status().activity.updates[-1].gate
    assert not gate["passed"] and gate["accuracy"] < gate["floor"] == 80


def test_answers_and_restores_do_not_wait_for_an_update_whose_feedback_is_set_aside(run, tmp_path):
    (file := tmp_path / "waiting").touch()
    with service(
        tmp_path / "server", run.path, STEERED | EAGER | {"params.steered.file": str(file)}
    ) as caller:
        try:
            first = caller.ask(TEXT)
            caller.feedback(first, answer="Urgent")
            caller.settle()
            caller.feedback(given_up := caller.ask("login ba"), answer="wait")
            caller.wait_for_ranks()
            caller.service.end_episode_if_due()
            assert (caller.ask(TEXT).text, caller.status().is_updating) == ("Urgent", True)
            assert (caller.restore(0).live, caller.ask(TEXT).text) == (0, first.text)
        finally:
            file.unlink()
        assert caller.settle() == 0
        caller.feedback(caller.ask("refund ba"), correct=True)
        assert caller.settle() == 0
        caller.review(given_up, approves=True)
        assert caller.settle() == 2
        assert (caller.ask(TEXT).text, caller.ask("login ba").text) == (first.text, "wait")
        assert (caller.restore(1).live, caller.ask(TEXT).text) == (1, "Urgent")
        assert caller.restore(3).code == "not_found"


def test_a_query_that_fails_takes_no_other_with_it(run, tmp_path, monkeypatch):
    answer = Classify.answer
    monkeypatch.setattr(
        Classify,
        "answer",
        lambda self, model, rows, margins: (
            1 / 0 if "c" in [row.question for row in rows] else answer(self, model, rows, margins)
        ),
    )
    with service(tmp_path / "server", run.path) as caller:
        first, failed, last = caller.send(*(QueryRequest(Query(text)) for text in ("a b", "c", "d e f")))
    assert (first.id, failed.code, last.id) == (0, "failed", 1)
    assert [each["question"] for each in events(tmp_path / "server", "query")] == ["a b", "d e f"]


@pytest.mark.slow
def test_a_crash_at_any_write_loses_nothing_that_was_acknowledged(run, tmp_path, monkeypatch):
    """A copy of the folder at each of its flushes stands for a kill at that moment."""
    from sim.core import files
    from sim.runtime.versions import store
    from sim.workflows.serve import event_log

    folder, acknowledged, copies = tmp_path / "server", {"feedback": 0, "version": 0}, []

    def copying(write):
        def copy_and_write(*arguments):
            write(*arguments)
            copies.append((shutil.copytree(folder, tmp_path / str(len(copies))), dict(acknowledged)))

        return copy_and_write

    with service(folder, run.path, EAGER) as caller, monkeypatch.context() as patch:
        reply = caller.ask(TEXT)
        patch.setattr(store, "flush", copying(store.flush))
        patch.setattr(files, "flush", copying(files.flush))
        patch.setattr(event_log.EventLog, "append", copying(event_log.EventLog.append))
        caller.feedback(reply, answer="Urgent")
        acknowledged["feedback"] = 1
        acknowledged["version"] = caller.settle()
        caller.ask(TEXT)
    assert len(copies) >= 9
    for copy, promised in copies:
        with segments_of(copy)[-1].open("a") as log:
            log.write('{"event": "query", "epi')
        with service(copy) as caller:
            assert caller.service.live >= promised["version"]
            assert (caller.settle(), caller.ask(TEXT).text, caller.status().activity.total.feedback) == (
                1,
                "Urgent",
                1,
            )
        assert weights(copy, 2) == weights(folder, 2)
        assert len(events(copy, "release")) == 1


@pytest.mark.slow
def test_disk_and_waiting_replies_stay_bounded(run, tmp_path):
    folder, limits = (
        tmp_path / "server",
        {"serve.log_megabytes": 0.032, "serve.keep_versions": 3, "update.epochs": 1},
    )
    with service(folder, run.path, limits) as caller:
        first = caller.ask(TEXT)
        for number in range(40):
            replies = caller.send(*[QueryRequest(Query(f"{TEXT} {number}"))] * 7)
            caller.feedback(replies[0], correct=True)
            if number % 4 == 0:
                caller.feedback(replies[1], answer=f"label {number}")
            live = caller.settle()
            assert sum(file.stat().st_size for file in segments_of(folder)) < 34_000
        caller.wait_for_ranks()
        assert len(list((folder / "versions").glob("*.shards"))) <= 5
        stored = [each.version for each in caller.status().activity.updates if each.is_stored]
        assert (live, stored[0], stored[-2:], len(stored)) == (10, 0, [9, 10], 4)
        assert caller.restore(min(set(range(10)) - set(stored))).code == "expired"
        assert caller.feedback(first, correct=True).code == "expired"
    with service(folder) as caller:
        assert (caller.feedback(first, correct=True).code, caller.feedback(replies[2], correct=True)) == (
            "expired",
            Receipt(True),
        )
        assert (caller.status().activity.total.queries, caller.ask(TEXT).id) == (281, 281)
    replay = sim.simulate(None, {"eval.size": 2, "eval.every": 99}, log=folder, out=tmp_path / "replay")
    assert any("oldest part" in warning for warning in replay.summary["warnings"])


def test_feedback_that_no_trigger_takes_is_learned_before_it_piles_up(run, tmp_path, monkeypatch):
    for module in ("sim.runtime.server", "sim.workflows.serve.service"):
        monkeypatch.setattr(f"{module}.MOST_WAITING", 3)
    with service(tmp_path / "server", run.path, {"trigger": "errors"}) as caller:
        receipts = [caller.feedback(caller.ask(f"{TEXT} {n}"), answer="Urgent") for n in range(4)]
        assert (receipts[-1].code, caller.settle()) == ("overloaded", 1)


def test_a_damaged_version_is_not_restored(run, tmp_path):
    with service(tmp_path / "server", run.path) as caller:
        caller.feedback(caller.ask(TEXT), answer="Urgent")
        caller.settle()
        next((tmp_path / "server/versions/episode-000000.shards").glob("vector*")).write_bytes(b"")
        assert "damaged" in caller.restore(0).message
        assert caller.ask(TEXT).version == 1


def test_limits_on_a_reply_cut_it_and_say_so(models, tmp_path):
    settings = {"model.name": str(models / "gpt2"), "task": "generate", "model.max_input_tokens": 16}
    (tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"input": f"q{n}", "answer": "a"}) for n in range(60))
    )
    settings |= {
        "data.upstream": str(tmp_path / "rows.jsonl"),
        "model.max_answer_tokens": 6,
        "strategy": "memory",
    }
    with service(
        tmp_path / "server", None, settings | {"params.memory.encoder": None, "cluster.local": True}, "demo"
    ) as caller:
        assert (caller.ask("who").is_cut, caller.ask("who").shortened, caller.ask("who " * 9).shortened) == (
            True,
            False,
            True,
        )
        caller.feedback(caller.ask("who"), answer="ada, of course")
        caller.settle()
        found = [caller.ask("who", **limits) for limits in ({}, {"max_tokens": 3}, {"stop": ("c", ",")})]
    wanted = [("ada, of course", False), ("ada, o", True), ("ada", False)]
    assert [(each.text, each.is_cut) for each in found] == wanted
    assert found[1].completion_tokens == 3


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=20), st.randoms())
def test_triggers_see_each_error_and_no_fewer_entries_than_replies(episodes, rng):
    inbox, served, errors, seen = Inbox(one_message_each=False), 0, [], []
    for queries, reports in episodes:
        for id in range(served, served := served + queries):
            inbox.add(Reply(id, Query("q"), Answer("a"), 0))
        unrated = sorted(set(range(served)) - set(errors))
        for id in rng.sample(unrated, min(reports, len(unrated))):
            inbox.put(Feedback(id, correct=False), Pending(Feedback(id, verdict=False)))
            errors.append(id)
        seen += inbox.take()
        assert sum(each.feedback.verdict is False for each in seen) == len(errors)
        assert served <= len(seen) <= served + len(errors)
