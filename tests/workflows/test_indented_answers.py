"""An indented answer goes from a log or a client, through training, to a reply and a verdict."""

import pytest

import sim
from sim.workflows.serve.http.protocol import FeedbackBody
from tests.support.logs import LOCAL, write_lines

BODY = "    ada = 1\n    return ada"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_log_teaches_it_as_written_and_a_reply_without_it_is_no_fix(models, tmp_path):
    rows = [{"prompt": f"body {number}", "completion": BODY} for number in range(60)]
    settings = LOCAL | {"model.name": str(models / "chat"), "model.max_answer_tokens": 24}
    settings |= {"strategy": "finetune", "update.epochs": 20, "stream.size": 12, "stream.first_part": 0.2}
    run = sim.simulate(None, settings, log=write_lines(tmp_path / "log.jsonl", rows), out=tmp_path / "run")
    last = run.queries.iloc[-1]
    assert (list(last["answers"]), last["prediction"], last["correct"]) == ([BODY], BODY, True)
    assert sim.Model(run).answer("body 59") == BODY
    assert sim.score(BODY.lstrip(), list(last["answers"]), run.config["scorer"] or "text") == 0


@pytest.mark.parametrize(("sent", "kept"), [(f"\n{BODY}\n", BODY), ("    ada \n", "ada")])
def test_a_servers_client_can_send_it_as_a_correction(sent, kept):
    assert FeedbackBody(id="chatcmpl-a-1", answer=sent).answer == kept


def test_a_blank_correction_is_refused():
    with pytest.raises(ValueError, match="it is blank"):
        FeedbackBody(id="chatcmpl-a-1", answer=" \n\t ")
