"""A restore undoes a mistake for good, and says what else it undid."""

from sim.runtime.requests import Receipt
from tests.serving.test_replay import assert_replays
from tests.support.service import service

TEXT, EAGER = "parcel ba be bi", {"update.epochs": 12}


def contradict(caller):
    reply = caller.ask(TEXT)
    caller.feedback(reply, answer="0" if reply.text == "7" else "7")


def listed(caller):
    return {id: entry.state for id, entry in caller.status().activity.unlearned.items()}


def test_learned_waiting_and_refused_mistakes_are_set_aside(run, tmp_path):
    settings = EAGER | {"trigger": "errors", "params.errors.count": 2}
    with service(folder := tmp_path / "server", run.path, settings) as caller:
        learned, right, waiting = (caller.ask(text) for text in (TEXT, "parcel fo fu", "invoice ba"))
        caller.feedback(learned, answer="007")
        caller.feedback(right, answer="7")
        assert caller.settle() == 1
        mistaken = caller.ask(TEXT)
        caller.feedback(waiting, answer="0")
        assert (caller.settle(), mistaken.text) == (1, "007")
    with service(folder) as caller:
        caller.restore(0)
    with service(folder) as caller:
        assert listed(caller) == dict.fromkeys([learned.id, right.id, waiting.id], "set_aside")
        assert "version 1, which was undone" in caller.feedback(mistaken, correct=True).held
        assert caller.review(right, approves=True) == Receipt(False)
        caller.feedback(caller.ask("parcel fo fa"), answer="7")
        assert caller.settle() == 2
        status = caller.status()
        assert (status.activity.updates[-1].errors, status.parent(2)) == (2, 0)
        assert caller.ask("invoice ba").text == waiting.text and caller.ask(TEXT).text != "007"
        caller.restore(1)
        assert not {learned.id, right.id} & listed(caller).keys()  # Version 1 has learned both.
    assert_replays(folder, tmp_path / "replay")


def test_restoring_the_live_version_sets_refused_feedback_aside(run, tmp_path):
    ruinous = EAGER | {"strategy": "finetune", "update.lr": 1, "gate.budget": 20}
    with service(tmp_path / "server", run.path, ruinous) as caller:
        caller.feedback(reply := caller.ask("invoice ba be"), answer="0")
        caller.service.end_episode_if_due()
        caller.wait_for_ranks()
        caller.service.end_episode_if_due()
        assert caller.status().activity.refused == 1 and listed(caller) == {reply.id: "retrying"}
        caller.restore(0)
        assert listed(caller) == {reply.id: "set_aside"}
        caller.feedback(caller.ask("login ba"), correct=True)
        caller.settle()
        assert caller.status().activity.refused == 1
        assert caller.feedback(reply, answer="0") == Receipt(False)  # Sent again, it counts again.


def test_set_aside_feedback_that_is_off_the_list_counts_if_it_is_sent_again(run, tmp_path, monkeypatch):
    monkeypatch.setattr("sim.results.storage.activity.MOST_SET_ASIDE", 1)
    with service(folder := tmp_path / "server", run.path) as caller:
        replies = [caller.ask(text) for text in ("invoice ba", "invoice be", "invoice bi")]
        for reply in replies:
            caller.feedback(reply, answer="0")
        caller.restore(0)
        assert list(listed(caller)) == [replies[2].id]
        assert [caller.feedback(replies[0], answer="0") for _ in range(2)] == [
            Receipt(False),
            Receipt(None, counted=False),
        ]
    with service(folder) as caller:
        assert [caller.feedback(reply, answer="0") for reply in replies[:2]] == [
            Receipt(None, counted=False),
            Receipt(False),
        ]


def test_the_version_before_a_mistake_outlasts_the_releases_after_it(run, tmp_path):
    with service(tmp_path / "server", run.path, {"update.epochs": 1}) as caller:
        for number in range(1, 10):
            contradict(caller)
            assert caller.settle() == number
        assert all(entry.is_stored for entry in caller.status().activity.updates)
        assert [caller.restore(number).live for number in (3, 1)] == [3, 1]


def test_versions_leave_half_of_the_disk_free(run, tmp_path, monkeypatch):
    monkeypatch.setattr("sim.runtime.versions.store.VersionStore.room", lambda *_: 2)
    with service(tmp_path / "server", run.path, {"update.epochs": 1}) as caller:
        for _ in range(4):
            contradict(caller)
            caller.settle()
        assert [entry.version for entry in caller.status().activity.updates if entry.is_stored] == [0, 3, 4]
