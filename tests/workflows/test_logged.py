"""Advice on a log with replies, from the file to the report, on a tiny model that learns to say `tea`."""

import json
import shutil

import pytest

import sim
from sim.report.subject import gather
from sim.results.decision.on_tests import measure
from sim.results.decision.rule import Verdict
from sim.results.evidence.logged import AgainstLogged
from tests.support.logs import LOCAL, chat_rows, replies_of, write_lines
from tests.support.sweep_states import report, state_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def settings(models):
    return LOCAL | {"model.name": str(models / "chat"), "stream.size": 30, "compare.ship": False}


@pytest.fixture(scope="module")
def good_log(tmp_path_factory):
    """The logged replies are right on 70%, of which a few get a thumbs-up. The rest should be `tea`."""
    rows = chat_rows(300)
    for number, row in enumerate(rows):
        row.pop("correction", None)
        row["messages"][-1]["content"] = "cats" if number % 10 < 3 else f"reply {number}"
        if number % 10 < 3:
            row |= {"rating": "down", "correction": "tea"}
        elif number % 10 == 3 and number >= 240:
            row["rating"] = "up"
    return write_lines(tmp_path_factory.mktemp("log") / "chats.jsonl", rows)


@pytest.fixture(scope="module")
def beaten(good_log, settings):
    return sim.compare(
        None, settings, log=good_log, strategies=["logged", "finetune"], out=good_log.parent / "a"
    )


def test_what_wins_on_the_corrections_and_breaks_the_rest_is_not_advised(beaten):
    later = beaten.table.set_index("strategy")["later"]
    assert later.to_dict() == {"frozen": 0, "finetune": 75, "logged": 25}  # On the known answers alone.
    row = beaten.recommendation.table.set_index("strategy").loc["finetune"]
    assert beaten.recommendation.strategy is None and row["over_logged"] == pytest.approx(30 - 70)
    page = (beaten.path / "report.html").read_text()
    assert 'id="logged"' in page and "Keep serving what wrote the logged replies." in page


def test_the_report_of_one_run_holds_it_to_the_logged_replies_too(beaten):
    subject = gather([beaten.runs["finetune"][0].path])
    advice = subject.advice
    assert "logged" in advice.logged.rows and subject.decision.strategy is None
    assert "finetune is not shown to be better than the logged replies" in advice.summary[0]
    assert not any("to ship" in step.text for step in advice.steps)


@pytest.fixture
def of_earlier_release(beaten, tmp_path):
    """The folder of that comparison, without anything on the logged replies, and with a model to ship."""
    folder = shutil.copytree(beaten.path, tmp_path / "old")
    for run in folder.glob("runs/*/*"):
        (run / "later.jsonl").unlink()
        summary = json.loads((run / "summary.json").read_text())
        del summary["logged_replies"]
        (run / "summary.json").write_text(json.dumps(summary | {"format": 2}))
        rows = map(json.loads, (run / "queries.jsonl").read_text().splitlines())
        write_lines(
            run / "queries.jsonl", [{k: v for k, v in row.items() if "logged" not in k} for row in rows]
        )
    (folder / "ship" / "model").mkdir(parents=True)
    return folder


def test_runs_of_an_earlier_release_still_report_and_say_what_they_lack(of_earlier_release):
    advice = gather([of_earlier_release]).advice
    assert advice.logged is None and "did not record the log's own replies" in " ".join(advice.summary)


def test_going_on_with_an_earlier_release_s_comparison_runs_it_again(of_earlier_release, good_log, settings):
    folder = of_earlier_release
    compared = sim.compare(None, settings, log=good_log, strategies=["finetune"], out=folder)
    assert compared.recommendation.strategy is None and "logged" in list(compared.table["strategy"])
    assert len(list(folder.glob("runs/*/seed-0.try-1"))) == 2
    assert f"Do not ship {folder / 'ship' / 'model'}" in " ".join(gather([folder]).advice.summary)


def test_a_log_of_errors_alone_gets_a_warning_first_and_ships_nothing(settings, tmp_path):
    rows = [row | {"correction": "tea"} for row in chat_rows(100)]
    log = write_lines(tmp_path / "log.jsonl", rows)
    compared = sim.compare(None, settings, log=log, strategies=["finetune"], out=tmp_path / "out")
    assert "20 are errors" in " ".join(compared.runs["frozen"][0].summary["warnings"])
    for path in (compared.path, compared.runs["finetune"][0].path):
        subject = gather([path])
        assert subject.decision.verdict is Verdict.TOO_LITTLE_FEEDBACK
        assert any("no complaint" in step.text for step in subject.advice.steps)


@pytest.mark.parametrize("is_own_log", [False, True])
def test_one_run_that_beats_the_logged_replies_is_not_ruled_out_by_the_known_answers(
    beaten, monkeypatch, is_own_log
):
    # It gains nothing on the known answers, most of which are thumbs-up, and much on the bare thumbs-down.
    replies = replies_of(kept=370, broke=30, fixed=25, repeated=5, avoided=300)
    logged = AgainstLogged(None, replies, is_incumbent=True, is_own_log=is_own_log)
    monkeypatch.setattr(AgainstLogged, "of", lambda runs: logged)
    row = measure("idle", beaten.runs["frozen"])
    assert row.gain.points == 0 and row.has_learned == is_own_log and row.is_biased


def test_a_sweep_without_a_test_run_holds_its_best_trial_to_the_logged_replies(beaten, tmp_path):
    state_of(report(okg=90), report(okg=80)).write(tmp_path)
    assert sim.load(tmp_path).decision.strategy == "trial-001"
    shutil.copytree(beaten.runs["finetune"][0].path, tmp_path / "trials" / "trial-001")
    sweep = sim.load(tmp_path)
    assert (sweep.decision.strategy, sweep.decision.row.label) == (None, "trial-001")
    assert sweep.decision.row.loses_to_logged and "On validation data, trial-001 is" in sweep.conclusion


def test_a_comparison_with_next_to_no_feedback_is_refused_before_it_trains(settings, tmp_path):
    rows = [row if row["id"] % 30 == 0 else row | {"correction": None} for row in chat_rows(200)]
    with pytest.raises(sim.InputError, match=r"too little feedback.* only 4 of the 120 queries"):
        sim.compare(None, settings, log=write_lines(tmp_path / "log.jsonl", rows), out=tmp_path / "out")
    assert not list(tmp_path.glob("out/runs/*"))


def test_corrections_alone_get_a_warning_first_and_no_verdict_after(settings, tmp_path):
    log = write_lines(tmp_path / "log.jsonl", chat_rows(100))
    compared = sim.compare(None, settings, log=log, strategies=["finetune"], out=tmp_path / "out")
    warnings = " ".join(compared.runs["frozen"][0].summary["warnings"])
    assert "7 held-out queries have a known answer" in warnings and "none is known to be right" in warnings
    assert compared.decision.verdict is Verdict.TOO_LITTLE_FEEDBACK
    assert "Do not update" not in (compared.path / "report.html").read_text()
