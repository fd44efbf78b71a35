"""Runs, comparisons and a server on a model behind an endpoint, with and without a judge."""

import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path
from random import Random

import pytest

import sim
from sim.commands.main import main
from sim.results.advice.writer import advise
from sim.runtime.requests import FeedbackRequest
from strategies import Feedback
from tests.support.command import wait_until
from tests.support.endpoint import endpoint, fair_judge, imitator
from tests.support.logs import write_lines
from tests.support.service import service
from tests.support.tickets import FILLERS, write_model

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("endpoint")]
KEY, RAMBLING = "plain-words-that-no-pattern-finds", "ba be bi bo"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Users who want the one word `sent`, and mostly get more."""
    rng, rows = Random(0), []
    for number in range(150):
        kinds = [{}, {"rating": 1, "comment": "too long"}, {"rating": 2, "correction": "sent"}]
        said = [*kinds, {"rating": 5, "reply": "sent"}][number % 4]
        rows.append({"input": " ".join(["parcel", *rng.sample(FILLERS, 4)]), "reply": RAMBLING} | said)
    return write_lines(tmp_path_factory.mktemp("log") / "log.jsonl", rows)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(
        "torch.distributed.init_process_group", lambda *_, **__: pytest.fail("A rank started.")
    )
    with endpoint(imitator) as server:
        yield server


@pytest.fixture
def settings(model, tmp_path):
    encoder = str(write_model(tmp_path / "encoder"))
    return {
        "model": {"endpoint": model.url, "name": "hosted"},
        "params": {"few_shot": {"encoder": encoder}, "memory": {"encoder": encoder, "verify": False}},
        "cluster": {"local": True, "threads": 1},
        "stream.size": 30,
    }


def with_judge(settings, server):
    return settings | {
        "scorer": "llm",
        "llm": {"endpoint": server.url, "model": "judge"},
        "compare.budget": 100,
    }


def test_a_comparison_goes_from_a_log_to_wins_and_losses_and_a_model(log, model, settings, tmp_path, capfd):
    with endpoint(fair_judge) as judge:
        comparison = sim.compare(None, with_judge(settings, judge), log=log, out=tmp_path / "out")
    assert list(comparison.runs) == ["frozen", "memory", "few_shot"]
    decision = comparison.recommendation
    assert decision.strategy == "few_shot"
    later = comparison.runs["few_shot"][0].later
    wins = (later["logged"] == RAMBLING).sum()
    assert len(later) == 30 and decision.row.logged.later.record == (wins, 0)
    assert decision.row.logged.lead.points == pytest.approx(100 * wins / 30)
    assert comparison.runs["frozen"][0].later["lead_over_logged"].sum() == wins - 30
    advice = advise(decision, comparison)
    assert f"{wins} wins and 0 losses" in " ".join(advice.summary) and "agrees with 100" in " ".join(
        advice.summary
    )
    assert (
        advice.logged.header[-2:] == ["Wins", "Losses"] and "Tokens added to a prompt" in advice.table.header
    )
    assert any("too long" in body["messages"][0]["content"] for body in model.requests)
    assert len({str(body) for body in model.requests}) == len(model.requests)

    assert sim.Model(comparison.ship).answer("parcel ba") == "sent"
    assert sim.ask(comparison.ship, "parcel ba") == {"first": RAMBLING, "final": "sent"}
    assert main(["export", str(comparison.path), "--out", str(tmp_path / "export")]) == 2
    assert model.keys == {KEY} and KEY not in "".join(capfd.readouterr())
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_judge_that_guesses_decides_nothing(log, model, settings, tmp_path):
    with endpoint(lambda body: "yes") as judge:
        with pytest.raises(sim.InputError, match=r"agrees with 50 .* too near"):
            sim.compare(None, with_judge(settings, judge), log=log, out=tmp_path / "out")
        assert not model.requests
        run = sim.simulate(None, with_judge(settings, judge), log=log, out=tmp_path / "run")
    assert "too near to decide anything by" in (run.path / "report.html").read_text()


def test_a_run_that_meets_its_cap_goes_on_without_paying_twice(log, model, settings, tmp_path, capfd):
    typed = [f"model.endpoint={model.url}", "model.name=hosted", "cluster.local=true", "cluster.threads=1"]
    typed += [f"params.few_shot.encoder={settings['params']['few_shot']['encoder']}", "stream.size=30"]
    command = ["run", "--log", str(log), "--out", str(tmp_path / "run"), *typed]
    assert main([*command, "requests.limit=100"]) == 1
    shown = capfd.readouterr()
    assert len(model.requests) == 100 and "requests.limit=100" in shown.err
    assert main([*command, "--resume", "requests.limit=null"]) == 0
    assert len({str(body) for body in model.requests}) == len(model.requests)
    foretold = int(shown.out.partition("at most about ")[2].partition(", for")[0].replace(",", ""))
    assert foretold / 3 < len(model.requests) <= foretold


def test_a_few_refused_requests_are_counted_and_many_stop_the_run(log, model, settings, tmp_path):
    refusal = 400, {"error": {"message": "The prompt is too long for organisation 7."}}
    unwanted = sim.read_log(log)["input"][70]
    model.reply = lambda body: refusal if body["messages"][-1]["content"] == unwanted else imitator(body)
    run = sim.simulate(
        None, settings | {"strategy": "frozen", "requests.limit": 999}, log=log, out=tmp_path / "few"
    )
    assert run.queries.query("prediction == ''")["question"].tolist() == [unwanted]
    assert "refused 1 request," in run.facts.warnings[-1]
    with service(tmp_path / "server", run.path) as caller:
        assert "organisation" not in caller.ask(unwanted).message and caller.ask("login").text == RAMBLING
    assert "limit: null" in (tmp_path / "server/config.yaml").read_text()

    model.reply = lambda body: refusal
    with pytest.raises(sim.RunError, match="too long for organisation"):
        sim.simulate(None, settings, log=log, out=tmp_path / "many")


def test_a_server_learns_from_corrections_and_comments_and_resumes(log, model, settings, tmp_path):
    run = sim.simulate(None, settings | {"stream.part": "all"}, log=log, out=tmp_path / "run")
    with service(tmp_path / "server", run.path) as caller:
        reply = caller.ask("login ga ge")
        caller.feedback(reply, answer="reset")
        caller.send(FeedbackRequest(Feedback(reply.id, comment="say how")))
        assert (reply.text, caller.settle()) == ("sent", 1)
    with service(tmp_path / "server") as caller:
        assert caller.ask("login ga ge").text == "reset"
    assert "say how" in model.requests[-1]["messages"][0]["content"]


@pytest.fixture
def llama_cpp(tmp_path):
    """The URL of a real llama.cpp server with SmolLM2-135M."""
    from huggingface_hub import snapshot_download

    from benchmarks.server import peers
    from benchmarks.speed.workloads import SMOLLM

    if not shutil.which("llama-server"):
        pytest.skip("`llama-server` is not on PATH")
    folder = snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"])
    writer, file = Path(peers.__file__).with_name("write_gguf.py"), tmp_path / "model.gguf"
    subprocess.run([peers.peer_python("servers", peers.PEERS), writer, folder, file], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--port", str(port), "--threads", "1", "--api-key", KEY, "--offline", "--log-disable"]

    def is_up():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    with subprocess.Popen(["llama-server", "--model", file, "--ctx-size", "4096", *options]) as process:
        try:
            wait_until(is_up, seconds=120)
            yield SMOLLM, f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.mark.slow
def test_llama_cpp_answers_as_the_same_model_does_here(llama_cpp, tmp_path, monkeypatch):
    name, url = llama_cpp
    countries = ["Peru", "Chile", "Kenya", "Japan", "Norway", "Spain", "Egypt", "Cuba", "Italy", "Nepal"]
    rows = [
        {"input": f"Which country is this? {country}", "answer": country.upper()} for country in countries
    ]
    log = write_lines(tmp_path / "log.jsonl", rows)
    settings = {"model.name": name, "model.max_answer_tokens": 8, "strategy": "few_shot", "stream.size": 2}
    settings |= {"cluster.local": True, "cluster.threads": 1}
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    with pytest.raises(sim.RunError, match="OPENAI_API_KEY"):
        sim.simulate(None, settings | {"model.endpoint": url}, log=log, out=tmp_path / "refused")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    remote = sim.simulate(None, settings | {"model.endpoint": url}, log=log, out=tmp_path / "remote")
    local = sim.simulate(None, settings, log=log, out=tmp_path / "local")
    assert remote.queries["prediction"].tolist() == local.queries["prediction"].tolist()
    assert remote.queries["added_tokens"].iloc[-1] > 0
