"""The feedback records that a strategy gets from a server and from the replay of its log."""

import json

import pytest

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
    with service(folder := tmp_path / "server", run.path, settings | {"params.errors.count": 3}) as caller:
        texts = ["login ba", "invoice be", "refund bi", "invoice bo"]
        disliked, liked, changed, corrected = map(caller.ask, texts)
        caller.feedback(disliked, correct=False)
        caller.feedback(liked, correct=True)
        caller.feedback(changed, correct=False)
        caller.settle()
        caller.feedback(changed, correct=True)
        caller.restore(0)
        for reply, correct in [(disliked, False), (liked, True), (changed, True)]:
            caller.feedback(reply, correct)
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
