"""Feedback that does harm is set aside and reported, and the feedback that came with it is learned."""

import pytest

import sim
from benchmarks.server.wrong_feedback import measure
from tests.serving.test_replay import assert_replays
from tests.support.command import ROOT
from tests.support.service import service
from tests.support.tickets import tickets

STEERED = {"strategy": f"er+{ROOT}/tests/support/plugins/steered.py:Steered", "update.epochs": 12}
RIGHT = ["parcel ba be", "parcel bi bo", "parcel ca ce"]


def listed(caller):
    return {id: entry.state for id, entry in caller.status().activity.unlearned.items()}


@pytest.mark.parametrize(("label", "reason"), [("diverge", "diverged"), ("raise", "told to")])
def test_only_the_harmful_correction_is_retried_and_then_set_aside(label, reason, run, tmp_path):
    with service(folder := tmp_path / "server", run.path, STEERED | {"gate.retries": 1}) as caller:
        for text in RIGHT:
            caller.feedback(caller.ask(text), answer="Post", by_admin=True)
        caller.feedback(harmful := caller.ask("login ba"), answer=label, by_admin=True)
        assert (caller.settle(), [caller.ask(text).text for text in RIGHT]) == (1, ["Post"] * 3)
        assert (caller.status().activity.updates[-1].left_out, listed(caller)) == (
            1,
            {harmful.id: "retrying"},
        )
    with service(folder) as caller:
        caller.feedback(caller.ask("broken ba"), answer="Repair", by_admin=True)
        assert (caller.settle(), caller.ask("broken ba").text) == (2, "Repair")
        assert listed(caller) == {harmful.id: "set_aside"}
        assert reason in caller.status().activity.unlearned[harmful.id].reason
        caller.feedback(caller.ask("broken bo"), answer="0")
        assert (caller.settle(), caller.status().activity.updates[-1].errors) == (3, 1)
    if label == "diverge":  # A replay ends if a strategy raises.
        assert list(assert_replays(folder, tmp_path / "replay").updates["set_aside"]) == [0, 1, 0]


def test_a_correction_that_another_users_feedback_contradicts_is_listed(run, tmp_path):
    settings = {"trigger": "errors", "params.errors.count": 4}
    with service(folder := tmp_path / "server", run.path, settings) as caller:
        corrected, liked, revised = (caller.ask(text) for text in ("invoice ba", "invoice ba", "invoice be"))
        caller.feedback(corrected, answer="0")
        caller.feedback(revised, answer="0")
        caller.settle()
        caller.feedback(liked, correct=True)
        caller.feedback(revised, answer="7")
        assert (caller.settle(), listed(caller)) == (0, {corrected.id: "set_aside"})
        later = caller.ask("login ba")
    with service(folder) as caller:
        assert "contradicts" in caller.status().activity.unlearned[corrected.id].reason
        assert caller.ask("login ba").id == later.id + 1
        caller.review(corrected, approves=True)
        assert (caller.settle(), listed(caller)) == (1, {liked.id: "set_aside"})
    assert_replays(folder, tmp_path / "replay")


def test_the_gate_keeps_out_the_corrections_that_make_it_forget_and_no_others(run, tmp_path):
    settings = {"update.epochs": 12, "gate.budget": 15}
    with service(folder := tmp_path / "server", run.path, settings) as caller:
        mistaken = list(map(caller.ask, tickets(["Billing"], 40, seed=9)["text"]))
        for reply in mistaken:
            caller.feedback(reply, answer="0")
        for text in RIGHT:
            caller.feedback(caller.ask(text), answer="Post", by_admin=True)
        assert (caller.settle(), [caller.ask(text).text for text in RIGHT]) == (1, ["Post"] * 3)
        left_out = listed(caller).keys()
        assert left_out and left_out <= {reply.id for reply in mistaken}
    assert_replays(folder, tmp_path / "replay")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_demos_server_learns_the_right_corrections_when_a_tenth_are_wrong(tmp_path):
    run = sim.simulate("demo", {"cluster.local": True}, out=tmp_path / "run")
    (folder := tmp_path / "server").mkdir()
    figures = measure(run.path, wrong=0.1, seed=0, episodes=20, settings=[], folder=folder)
    assert figures["% in a release"] >= 90 and figures["ukr"] >= 90
