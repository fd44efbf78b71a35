"""The feedback records that a strategy gets from a server and from the replay of its log."""

import json

import pytest

from sim.runtime.deployment.replica import Replica
from sim.scorers.judge import Judge
from sim.workflows.serve.http.protocol import FeedbackBody, RequestError, receipt_body
from strategies import Answer
from tests.serving.test_replay import assert_replays
from tests.support.service import service

RECORDER = """
import json
import strategies
from cluster.errors import DivergedError

class Recorder(strategies.Strategy):
    def before_update(self, episode):
        rows = [
            [f.query.question, f.reply, f.version, f.answers, f.rejected, f.verdict] for f in episode.feedback
        ]
        with open({file!r}, "a") as file:
            print(json.dumps(rows), file=file)
        if any(row.answers == ("7",) for row in episode.errors):
            raise DivergedError("it was told to")
"""


@pytest.fixture
def recorded(tmp_path):
    """The settings of a strategy that writes down each trial's feedback, and a way to read that."""
    file = tmp_path / "trials.jsonl"
    (tmp_path / "recorder.py").write_text(RECORDER.format(file=str(file)))
    settings = {"strategy": f"er+{tmp_path}/recorder.py:Recorder", "trigger": "errors"}
    return settings, lambda: list(map(json.loads, file.read_text().splitlines()))


def test_each_kind_comes_in_order_after_a_restart_and_in_a_replay(recorded, run, tmp_path):
    settings, trials = recorded
    with service(folder := tmp_path / "server", run.path, settings | {"params.errors.count": 4}) as caller:
        texts = ["login ba", "invoice be", "refund bi", "invoice bo"]
        disliked, liked, changed, corrected = map(caller.ask, texts)
        caller.feedback(disliked, correct=False)
        caller.feedback(liked, correct=True)
        caller.feedback(changed, correct=False)
        caller.settle()
        caller.feedback(changed, correct=True)
        caller.settle()
    with service(folder) as caller:
        caller.feedback(changed, correct=False)
        caller.feedback(corrected, answer="0")
        assert caller.settle() == 1
    wanted = [
        ["login ba", disliked.text, 0, None, disliked.text, False],
        ["invoice be", liked.text, 0, [liked.text], None, True],
        ["refund bi", changed.text, 0, None, changed.text, False],
        ["invoice bo", corrected.text, 0, ["0"], corrected.text, False],
    ]
    assert trials() == [wanted]
    assert_replays(folder, tmp_path / "replay")
    assert trials() == [wanted, wanted]


def test_a_thumbs_down_stays_in_the_part_of_an_update_that_passes(recorded, run, tmp_path):
    settings, trials = recorded
    with service(tmp_path / "server", run.path, settings | {"params.errors.count": 3}) as caller:
        caller.feedback(caller.ask("login ba"), correct=False)
        caller.feedback(caller.ask("invoice be"), answer="7")
        caller.feedback(caller.ask("invoice bo"), answer="0")
        assert caller.settle() == 1
    questions = [[question for question, *_ in trial] for trial in trials()]
    assert questions[0] == ["login ba", "invoice be", "invoice bo"]
    assert questions[-1] == ["login ba", "invoice bo"]


def test_thumbs_down_do_not_crowd_out_the_corrections_that_a_restore_lists(run, tmp_path, monkeypatch):
    monkeypatch.setattr("sim.runtime.deployment.inbox.MOST_SET_ASIDE", 2)
    with service(tmp_path / "server", run.path) as caller:
        first, *disliked, last = [caller.ask(f"invoice ba {number}") for number in range(5)]
        for reply in disliked:
            caller.feedback(reply, correct=False)
        for reply in (first, last):
            caller.feedback(reply, answer="0")
        assert caller.settle() == 1
        activity = caller.restore(0).activity
    assert (list(activity.unlearned), activity.set_aside) == ([first.id, last.id], 2)


def test_a_thumbs_up_on_an_empty_reply_erases_no_correction(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Replica, "answer", lambda _, queries: [(Answer(""), None)] * len(queries))
    with service(tmp_path / "server", run.path) as caller:
        corrected, held = caller.ask("invoice ba"), caller.ask("invoice be")
        caller.feedback(corrected, answer="0")
        caller.feedback(held, answer="A new label")
        for reply in (corrected, held):
            caller.feedback(reply, correct=True)
        assert caller.settle() == 1
        activity = caller.status().activity
    assert (activity.updates[-1].errors, *activity.unlearned[held.id].answers) == (1, "A new label")


def test_a_correction_counts_where_the_scorer_cannot_tell(run, tmp_path, monkeypatch):
    with service(tmp_path / "server", run.path) as caller:
        monkeypatch.setattr(Judge, "verdicts", lambda _, cases: [None] * len(cases))
        reply = caller.ask("invoice ba")
        first, again = (receipt_body("id", caller.feedback(reply, answer="0")) for _ in range(2))
        assert (first["counted"], first["correct"], again["counted"]) == (True, None, False)
        assert (caller.settle(), caller.status().activity.total.errors) == (1, 0)


def test_stars_pairs_and_comments_reach_a_strategy_after_a_restart_and_in_a_replay(recorded, run, tmp_path):
    settings, trials = recorded
    file = tmp_path / "recorder.py"
    file.write_text(file.read_text().replace("f.query.question, f.reply, f.version,", "f.score, f.comment,"))

    def send(reply, **body):
        request = FeedbackBody(id=f"chatcmpl-x-{reply.id}", **body).request("x", by_admin=False)
        return caller.send(request)[0]

    with service(folder := tmp_path / "server", run.path, settings | {"params.errors.count": 3}) as caller:
        texts = ["login ba", "invoice be", "refund bi", "invoice bo", "login bu"]
        poor, remarked, paired, middling, corrected = map(caller.ask, texts)
        send(poor, stars=2)
        send(poor, comment=" too long ")
        assert not send(poor, comment="too long").counted
        assert send(remarked, comment="odd").correct is None
        send(paired, score=0.9, rejected="7")
        send(middling, stars=3)
    with service(folder) as caller:
        send(corrected, answer="0" if corrected.text != "0" else "007")
        send(corrected, correct=False, comment="see above")
        send(caller.ask("refund ca"), correct=False)
        assert caller.settle() == 1
    wanted = [
        [0.25, "too long", None, poor.text, False],
        [None, "odd", None, None, None],
        [0.9, None, [paired.text], "7", True],
        [None, "see above", ["0" if corrected.text != "0" else "007"], corrected.text, False],
    ]
    assert trials()[0][:4] == wanted
    assert_replays(folder, tmp_path / "replay")
    assert trials()[1] == trials()[0]


@pytest.mark.parametrize(
    "body",
    [{}, {"comment": " "}, {"stars": 4, "correct": True}, {"rejected": "x"}, {"stars": 1, "rejected": "x"}],
)
def test_feedback_that_says_nothing_or_two_things_is_refused(body):
    with pytest.raises(RequestError):
        FeedbackBody(id="chatcmpl-x-0", **body).request("x", by_admin=False)
