"""What the admin can see, undo and erase."""

from contextlib import ExitStack
from random import Random

import pytest

import sim
from sim.commands.main import main
from sim.data.logs.events import events_in, segments_of
from sim.runtime.requests import (
    FeedbackRequest,
    ForgetRequest,
    PauseRequest,
    PinRequest,
    Undone,
    WithdrawRequest,
)
from strategies import Feedback
from strategies.sampling import Sampling
from tests.serving.test_replay import TICKETS, assert_replays, assert_same_weights
from tests.support import facts
from tests.support.service import service

LEARNS = {"update.epochs": 12, "serve.new_labels": "accept"}
BEFORE, MISTAKE, AFTER = ("parcel ba be", "Post"), ("invoice fu fo zebra", "007"), ("broken ca ce", "Urgent")


def teach(caller, *lessons, **options):
    replies = []
    for text, label in lessons:
        replies.append(caller.ask(text, **options))
        caller.feedback(replies[-1], answer=label, by_admin=True)
        caller.settle()
    return replies


def says(caller, *lessons):
    return [caller.ask(text).text == label for text, label in lessons]


def all_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_a_version_says_what_it_fixed_and_what_it_broke(run, tmp_path):
    with service(tmp_path / "server", run.path, LEARNS | {"gate.budget": 99}) as caller:
        questions = caller.service._server._target._deployment._checks.first

        def right():
            return [
                caller.ask(sample.question).text in (sample.answers or ["unanswerable"])
                for sample in questions
            ]

        marks = [right()]
        for lesson in (BEFORE, MISTAKE):
            teach(caller, lesson)
            marks.append(right())
        worth = caller.status().activity.versions[2].worth
        assert (worth.corrections, worth.fixed) == (1, sum(says(caller, MISTAKE)))
        assert (worth.earlier_corrections.questions, worth.earlier_corrections.worse) == (
            1,
            1 - sum(says(caller, BEFORE)),
        )
    for change, other in ((worth.against_parent, marks[1]), (worth.against_first, marks[0])):
        pairs = list(zip(other, marks[2], strict=True))
        assert vars(change) == {
            "questions": len(pairs),
            "better": pairs.count((0, 1)),
            "worse": pairs.count((1, 0)),
        }
    assert worth.against_parent.worse


def test_an_update_that_fixes_nothing_says_so(run, tmp_path):
    with service(tmp_path / "server", run.path, {"update.lr": 1e-9, "update.head_lr": 1e-9}) as caller:
        teach(caller, MISTAKE)
        assert caller.status().activity.versions[1].worth.phrases() == ["it fixes 0 of 1 correction"]


def test_revised_feedback_is_counted_once_as_it_stands_and_after_a_restart(run, tmp_path):
    with service(tmp_path / "server", run.path, LEARNS) as caller:
        (reply,) = teach(caller, BEFORE)
        caller.feedback(reply, answer=reply.text)
        caller.feedback(other := caller.ask("login ba"), correct=False)
        wanted = [
            (reply.id, "Post", "revised", 1),
            (reply.id, reply.text, "waiting", None),
            (other.id, None, "noted", None),
        ]
        assert caller.states() == wanted
    with service(tmp_path / "server") as caller:
        activity = caller.status().activity
        assert vars(activity.total) == {"queries": 2, "feedback": 2, "errors": 1}
        assert sum(counts.errors for counts in activity.minutes.values()) == 1 and caller.states() == wanted
        assert [piece.state for piece in caller.search(text=" PARCEL  ba")] == ["waiting", "revised"]
        assert [piece.answers for piece in caller.search(version=1)] == [["Post"]]
        assert caller.search(text="%") == caller.search(state="held") == []


def test_withdrawing_undoes_one_mistake_and_keeps_what_came_after_even_across_a_kill(run, tmp_path):
    folder = tmp_path / "server"
    with service(folder, run.path, LEARNS) as caller:
        first, wrong, last = teach(caller, BEFORE, MISTAKE, AFTER)
        caller.feedback(disliked := caller.ask("login ba"), correct=False)
        assert caller.send(WithdrawRequest(wrong.id)) == [Undone(version=1, relearning=2)]
        assert says(caller, BEFORE, MISTAKE, AFTER) == [True, False, False]
    with service(folder) as caller:
        assert caller.settle() == 4 and says(caller, BEFORE, MISTAKE, AFTER) == [True, False, True]
        assert caller.states() == [
            (first.id, "Post", "learned", 1),
            (wrong.id, "007", "withdrawn", 2),
            (last.id, "Urgent", "learned", 4),
            (disliked.id, None, "noted", 4),
        ]
        assert (caller.status().activity.total.feedback, caller.status().activity.unlearned) == (4, {})
        assert caller.send(WithdrawRequest(wrong.id), WithdrawRequest(99))[0] == Undone(4, 0)
    assert_same_weights(folder, assert_replays(folder, tmp_path / "replay"))


def test_withdrawing_learns_again_from_replies_that_have_expired(run, tmp_path):
    with service(tmp_path / "server", run.path, LEARNS | {"serve.log_megabytes": 0.03}) as caller:
        wrong, right = teach(caller, MISTAKE, AFTER)
        for number in range(30):
            caller.ask(f"login {number}")
            caller.settle()
        assert caller.feedback(right, correct=False).code == "expired"
        assert caller.send(WithdrawRequest(wrong.id)) == [Undone(0, 1)]
        assert caller.settle() == 3 and says(caller, MISTAKE, AFTER) == [False, True]


def test_a_paused_server_keeps_feedback_until_it_goes_on_and_a_pinned_version_stays(run, tmp_path):
    folder = tmp_path / "server"
    with service(folder, run.path, LEARNS | {"serve.keep_versions": 2}) as caller:
        teach(caller, BEFORE)
        caller.send(PinRequest(1, True), PauseRequest(True))
        teach(caller, AFTER)
    with service(folder) as caller:
        assert (caller.settle(), caller.status().is_paused) == (1, True)
        caller.send(PauseRequest(False))
        assert caller.settle() == 2
        teach(caller, *[("parcel da", label) for label in ("0", "007", "Billing")])
        assert list(caller.service.catalogue.stored) == [0, 1, 4, 5]
        assert [refusal.code for refusal in caller.send(PinRequest(2, True), PinRequest(6, True))] == [
            "expired",
            "not_found",
        ]
    assert_same_weights(folder, assert_replays(folder, tmp_path / "replay"))


def test_a_forgotten_user_is_in_no_file_and_the_rest_is_learned_again(run, tmp_path):
    folder = tmp_path / "server"
    with service(folder, run.path, LEARNS) as caller:
        teach(caller, BEFORE)
        unrated = caller.ask("login zebra", user="zebedee")
        teach(caller, MISTAKE, user="zebedee")
        teach(caller, AFTER)
        caller.send(PinRequest(3, True))
        assert all(b"zebra" in all_bytes(folder / part) for part in ("log", "versions"))
        assert caller.send(ForgetRequest(user="zebedee")) == [Undone(1, 1, queries=2)]
        assert b"zeb" not in all_bytes(folder) and caller.search(text="zeb") == []
        assert caller.settle() == 4 and says(caller, BEFORE, AFTER) == [True, True]
        assert (caller.restore(3).code, caller.feedback(unrated, correct=False).code) == ("expired",) * 2
        assert caller.send(ForgetRequest(user="zebedee"))[0].code == "not_found"
    with service(folder) as caller:
        assert caller.feedback(unrated, correct=False).code == "expired"
    assert b"zeb" not in all_bytes(folder) and len(sim.read_log(folder)) == 4
    replay = sim.simulate(None, {"eval.size": 4, "eval.frontier": False}, log=folder, out=tmp_path / "replay")
    assert_same_weights(folder, replay)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_commands_ask_and_forget_work_on_a_stopped_servers_memory(models, tmp_path, capfd):
    settings = facts.write_scenario(tmp_path, models / "t5") | {"strategy": "memory", "stream.episodes": 1}
    run, folder = sim.simulate(None, settings, out=tmp_path / "run"), tmp_path / "server"
    with service(folder, run.path) as caller:
        teach(caller, ("who is zebra", "a cat"), ("who is bob", "a dog"))

    def output(*arguments, status=0):
        assert main([arguments[0], str(folder), *arguments[1:]]) == status
        return "".join(capfd.readouterr())

    assert "a dog" in output("ask", "--question", "who is bob")
    assert "a dog" not in output("ask", "--question", "who is bob", "--version", "1")
    assert "Erased 1 query" in output("forget", "--question", " Who is ZEBRA") and b"zebra" not in all_bytes(
        folder
    )
    assert "a dog" in output("ask", "--question", "who is bob")
    assert "It keeps 0, 3" in output("ask", "--question", "who is bob", "--version", "1", status=2)
    assert "no query of that user" in output("forget", "--user", "nobody", status=2)
    with service(folder) as caller:
        caller.ask(old := run.queries["question"][0])
    assert "so does version 0" in output("forget", "--question", old)


def test_a_named_users_text_waits_for_the_admin_with_its_comment(models, tmp_path):
    settings = facts.write_scenario(tmp_path, models / "t5") | {"strategy": "memory"}
    with service(tmp_path / "server", None, settings, "demo") as caller:
        reply = caller.ask("who is ada", user="eve")
        (receipt,) = caller.send(FeedbackRequest(Feedback(reply.id, ("a cat",), comment="be brief")))
        assert receipt.held and caller.settle() == 0
        assert caller.feedback(caller.ask("who is bob", user="eve"), correct=False).counted
        assert caller.review(reply, approves=True).counted and caller.settle() == 1
        assert caller.ask("who is ada", user="bob").text == "a cat"
        assert [(one.state, one.comment) for one in caller.search(reply=reply.id)] == [
            ("learned", "be brief")
        ]
    with service(tmp_path / "server", None, {"serve.user_text": "accept"}) as caller:
        assert caller.feedback(caller.ask("who is cy", user="eve"), answer="a dog").counted


@pytest.mark.parametrize(("others", "taken"), [(0, 8), (36, 12)])
def test_one_user_has_eight_pieces_of_an_update_or_a_quarter(others, taken, run, tmp_path):
    with service(tmp_path / "server", run.path) as caller:
        for number in range(others):
            caller.feedback(caller.ask(f"login {number}"), answer="0")
        receipts = [caller.feedback(caller.ask(f"refund {n}", user="eve"), answer="0") for n in range(14)]
        assert [bool(receipt.held) for receipt in receipts] == [False] * taken + [True] * (14 - taken)
        caller.settle()
        assert caller.feedback(caller.ask("refund", user="eve"), answer="0").counted


def test_learning_settings_change_on_resuming_and_stay_changed(run, tmp_path):
    folder = tmp_path / "server"
    with service(folder, run.path, LEARNS | {"trigger": "errors"}) as caller:
        teach(caller, BEFORE, AFTER)
        assert caller.settle() == 0
    with service(folder, None, {"trigger": "every", "update.epochs": 14}) as caller:
        caller.feedback(caller.ask("login ba"), correct=False)
        caller.settle()
        assert says(caller, BEFORE, AFTER) == [True, True]
    with service(folder) as caller:
        assert caller.service._config.update.epochs == 14
    (event,) = [one for file in segments_of(folder) for one in events_in(file) if one["event"] == "settings"]
    with pytest.warns(UserWarning, match="settings changed"):
        sim.simulate(None, {"eval.size": 4}, log=folder, out=tmp_path / "replay")
    assert "update.epochs was 12, and is now 14" in event["changes"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_whatever_the_admin_does_the_ledger_outlives_restarts_and_the_log_replays(seed, run, tmp_path):
    rng, replies, folder = Random(seed), [], tmp_path / "server"
    with ExitStack() as stack:
        caller = stack.enter_context(
            service(folder, run.path, {"serve.new_labels": "accept", "stream.size": 6})
        )
        for step in range(60):
            text, label = rng.choice(TICKETS)
            sampling = Sampling(rng.choice([0, 2]), seed=step)
            replies.append((caller.ask(text, sampling=sampling), label))
            reply, label = rng.choice(replies[-5:])
            caller.feedback(reply, **rng.choice([{"answer": label}] * 3 + [{"correct": reply.text == label}]))
            if step % 9 == 8:
                caller.send(
                    rng.choice([WithdrawRequest(rng.choice(replies)[0].id), PauseRequest(step % 2 == 0)])
                )
            if rng.random() < 0.5:
                caller.wait_for_ranks()
                caller.service.end_episode_if_due()
            if step % 20 == 19:
                before = caller.states(), caller.status().activity.total
                stack.close()
                caller = stack.enter_context(service(folder))
                assert (caller.states(), caller.status().activity.total) == before
        caller.send(PauseRequest(False))
        caller.feedback(caller.ask("parcel ba"), answer="Billing")
        caller.settle()
        assert "waiting" not in {state for *_, state, _ in caller.states()}
    assert_same_weights(folder, assert_replays(folder, tmp_path / "replay"))


def test_a_comment_revives_no_withdrawn_correction_and_joins_a_held_one(run, tmp_path):
    folder = tmp_path / "server"
    with service(folder, run.path, {"update.epochs": 12}) as caller:
        (wrong,) = teach(caller, MISTAKE)
        caller.send(WithdrawRequest(wrong.id))
        held = caller.ask(BEFORE[0])
        assert caller.feedback(held, answer=BEFORE[1]).held
    with service(folder) as caller:
        caller.send(*(FeedbackRequest(Feedback(reply.id, comment="thanks")) for reply in (wrong, held)))
        assert caller.review(held, approves=True).counted and caller.settle() == 2
        assert says(caller, MISTAKE, BEFORE) == [False, True]
        assert caller.search(state="learned")[0].comment == "thanks"


def test_a_piece_that_two_versions_learned_can_be_withdrawn_from_either(run, tmp_path):
    with service(tmp_path / "server", run.path, LEARNS) as caller:
        wrong, other = teach(caller, MISTAKE, AFTER)
        caller.send(WithdrawRequest(wrong.id))
        assert caller.settle() == 3 and caller.restore(2).activity.unlearned == {}
        assert caller.states() == [(wrong.id, "007", "learned", 1), (other.id, "Urgent", "learned", 2)]
        assert caller.send(WithdrawRequest(other.id)) == [Undone(1, 0)]


def test_withdrawing_relearns_the_newest_answers_and_no_echo_whatever_the_trigger(run, tmp_path):
    settings = LEARNS | {"trigger": "errors", "params.errors.count": 3}
    with service(tmp_path / "server", run.path, settings) as caller:
        older, newer = caller.ask(AFTER[0]), caller.ask(AFTER[0])
        wrong, *_ = teach(caller, MISTAKE, ("invoice fu", "Billing"))
        caller.feedback(newer, answer="0")
        caller.feedback(caller.ask(BEFORE[0]), correct=False)
        assert caller.settle() == 1
        caller.feedback(older, answer=AFTER[1])
        caller.feedback(echo := caller.ask(MISTAKE[0]), correct=True)
        assert echo.text == MISTAKE[1] and caller.send(WithdrawRequest(wrong.id)) == [Undone(0, 3)]
        assert caller.settle() == 2 and says(caller, AFTER, MISTAKE) == [True, False]
        assert [piece.id for piece in caller.search(state="set_aside")] == [echo.id, newer.id]


def test_forgetting_says_what_it_cannot_reach_or_keep(run, tmp_path):
    settings = LEARNS | {"serve.log_megabytes": 0.01, "serve.keep_versions": 2}
    with service(tmp_path / "server", run.path, settings) as caller:
        teach(caller, BEFORE, user="ada")
        for number in range(120):
            caller.ask(f"login {number}")
            caller.settle()
        assert "dropped its oldest" in caller.send(ForgetRequest(user="ada"))[0].message
        teach(caller, ("broken ca", "Secret"), user="bob")
        teach(caller, ("login ba", "007"))
        assert caller.ask("broken ca").text == "Secret"
        (undone,) = caller.send(ForgetRequest(user="bob"))
    assert [caution[:17] for caution in undone.cautions] == [
        "The log begins af",
        "The log has dropp",
        "A forgotten answe",
    ]
