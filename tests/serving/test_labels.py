"""A client cannot give a live classifier labels of its own."""

import pytest

import sim
from sim.runtime.deployment.screen import LabelRules
from sim.runtime.requests import Receipt
from tests.serving.test_replay import assert_replays
from tests.support.service import service

TEXT, EAGER = "parcel ba be bi", {"update.epochs": 12}
SECRET = "my account is GB29 NWBK 6016"


def test_a_new_label_waits_for_the_admin_and_is_then_learned_with_all_that_waited_for_it(run, tmp_path):
    with service(folder := tmp_path / "server", run.path, EAGER) as caller:
        first, second, third = (caller.ask(text) for text in (TEXT, "parcel ba bo", "login ba"))
        for reply, label in ((first, "Urgent"), (second, "urgent"), (third, SECRET)):
            assert caller.feedback(reply, answer=label) == Receipt(
                None, held="it is a new label", counted=False
            )
        assert (caller.settle(), caller.ask(TEXT).text) == (0, first.text)
    assert sim.read_log(folder)["answers"].isna().all()
    with service(folder) as caller:
        assert list(caller.status().activity.listed("held")) == [first.id, second.id, third.id]
        assert caller.review(first, approves=True) == Receipt(False)
        assert list(caller.status().activity.listed("held")) == [third.id]
        assert (caller.settle(), caller.ask("parcel ba bo").text) == (1, "Urgent")
        assert caller.status().activity.updates[-1].errors == 2
        assert caller.feedback(caller.ask("parcel bu"), answer="URGENT").held is None
        caller.review(third, approves=False)
        assert (caller.status().activity.unlearned, caller.review(third, approves=True).code) == (
            {},
            "not_found",
        )
        caller.settle()
    replay = assert_replays(folder, tmp_path / "replay")
    assert SECRET not in (replay.path / "model/config.json").read_text()


def test_feedback_without_an_answer_does_not_erase_a_held_label(run, tmp_path):
    with service(folder := tmp_path / "server", run.path, EAGER) as caller:
        whole = caller.ask(TEXT)
        cut = caller.ask(TEXT, stop=(whole.text,))
        for reply, correct in ((whole, False), (cut, True)):
            assert caller.feedback(reply, answer="Urgent").held
            assert caller.feedback(reply, correct) == Receipt(correct)
    with service(folder) as caller:
        assert list(caller.status().activity.listed("held")) == [whole.id, cut.id]
        caller.review(whole, approves=True)
        assert (caller.settle(), caller.status().activity.updates[-1].errors) == (1, 2)


@pytest.mark.parametrize("new_labels", ["approve", "accept"])
def test_a_near_match_is_refused_with_the_labels_name(new_labels, run, tmp_path):
    with service(tmp_path / "server", run.path, {"serve.new_labels": new_labels}) as caller:
        reply = caller.ask(TEXT)
        for by_admin in (False, True):
            assert "close to 'Billing'" in caller.feedback(reply, answer="Biling", by_admin=by_admin).message
        assert "200 characters" in caller.feedback(reply, answer="x" * 201).message
        assert caller.feedback(reply, answer="Billings", by_admin=True, new_label=True) == Receipt(False)
        assert caller.feedback(caller.ask("login ba"), answer="billings") == Receipt(False)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("card arrival", "card_arrival"),
        ("refnud", "Refund"),
        ("tier-1", "tier 1"),
        ("tier 2", None),
        ("card_lost", None),
        ("?", None),
    ],
)
def test_what_counts_as_a_typo(text, label):
    rules = LabelRules(
        {"card_arrival": "card_arrival", "!": "!"}, approved=["Refund"], in_data={"tier 1": "tier 1"}, most=9
    )
    assert rules.near_match(text) == label


def test_junk_cannot_fill_the_head_even_where_clients_may_add_labels(run, tmp_path):
    settings = {"serve.new_labels": "accept", "classify.max_labels": 10}  # The run has 6.
    with service(tmp_path / "server", run.path, settings) as caller:
        held = [caller.feedback(caller.ask(f"login {n}"), answer=f"junk {n}").held for n in range(5)]
        assert list(map(bool, held)) == [False, False, True, True, True]
    with service(tmp_path / "server") as caller:
        replies = [caller.ask(f"refund {n}") for n in range(3)]
        found = [caller.feedback(reply, answer=f"real {reply.id}", by_admin=True) for reply in replies]
        assert found[:2] == [Receipt(False)] * 2 and "classify.max_labels=10" in found[2].message
        caller.settle()
        caller.restore(0)
        assert caller.feedback(replies[2], answer="real", by_admin=True) == Receipt(False)


def test_feedback_is_not_acknowledged_once_too_much_is_held(run, tmp_path, monkeypatch):
    monkeypatch.setattr("sim.runtime.deployment.screen.MOST_HELD", 2)
    with service(tmp_path / "server", run.path) as caller:
        replies = [caller.ask(f"login {n}") for n in range(3)]
        found = [caller.feedback(reply, answer="junk") for reply in (*replies, replies[0])]
        assert [getattr(each, "code", "held") for each in found] == ["held", "held", "overloaded", "held"]
