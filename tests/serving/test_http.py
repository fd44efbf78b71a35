"""A real server, driven by OpenAI's own client."""

import json
import math
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import sim
from sim.commands.main import main
from tests.support import facts
from tests.support.cluster import running_cluster
from tests.support.command import ROOT, listening_hosts, survivors, wait_until
from tests.support.pages import MARKUP
from tests.support.server import ADMIN, API, serving

TEXT = "parcel ba be bi"
LEARNS = ["serve.wait_seconds=0", "update.epochs=12", "serve.new_labels=accept"]
STEERED = f"strategy=er+{ROOT}/tests/support/plugins/steered.py:Steered"


@pytest.mark.slow
@pytest.mark.parametrize("local", [True, False], ids=["local", "ray"])
def test_a_correction_a_version_a_restore_a_kill_and_a_resume(local, run, tmp_path, capsys):
    out, marker = tmp_path / "server", str(tmp_path)
    arguments = [run.path, "--out", out, *LEARNS, f"cluster.local={local}"]
    with serving(tmp_path / "first", *arguments, EVOLVESIM_ADMIN_KEY="", MARKER=marker) as server:
        driver = psutil.Process(server.process.pid)
        assert listening_hosts([driver, *driver.children(True)]) == {"127.0.0.1"}
        wrong = server.ask(TEXT)
        assert (wrong.choices[0].message.content, wrong.system_fingerprint) == ("NA", "0")
        assert [server.feedback(wrong, answer="Urgent")["counted"] for _ in range(2)] == [True, False]
        server.wait_for_version(1)
        assert server.says(TEXT) == ("Urgent", 1)
        assert server.versions()["data"][1]["gate"]["passed"]
        assert (server.restore(0)["live"], server.says(TEXT)) == (0, ("NA", 0))
        unrated = server.ask("broken ba")
        server.feedback(server.ask(TEXT), answer="Lost")
        server.kill()
    wait_until(lambda: not survivors(marker), 60)
    (key,) = re.findall(r"EVOLVESIM_ADMIN_KEY=(\S+)", server.output)
    files = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert key.encode() not in files and API.encode() not in files

    with serving(
        tmp_path / "second", *arguments, "--resume", "--port", server.url.rpartition(":")[2], MARKER=marker
    ) as server:
        assert main(["serve", str(out), "--resume"]) == 2 and "Another process" in capsys.readouterr().err
        server.wait_for_version(2)
        assert server.says(TEXT) == ("Lost", 2)
        assert (server.restore(1)["live"], server.says(TEXT)) == (1, ("Urgent", 1))
        assert server.feedback(unrated, correct=True)["counted"]
        assert server.stop() == 0
    assert "--resume" in server.output and not survivors(marker)


@pytest.fixture(scope="module")
def server(run, ticket_folder):
    limits = ["serve.max_body_bytes=2000", "serve.max_queue=4", "gate.budget=null", "gate.retries=0", STEERED]
    with serving(
        ticket_folder / "output", run.path, "--out", ticket_folder / "server", *LEARNS, *limits
    ) as own:
        yield own


def test_a_stream_has_the_same_reply_with_usage(server):
    whole = server.ask(TEXT, temperature=0, top_p=0.5, seed=1, user="ada", max_completion_tokens=5)
    *chunks, last = server.ask(TEXT, stream=True, stream_options={"include_usage": True})
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == whole.choices[0].message.content
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", whole.usage)
    assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (5, 6)
    assert len({each.id for each in chunks}) == 1 and server.feedback(last, correct=True)["counted"]
    with server.client.chat.completions.stream(
        model="any", messages=[{"role": "user", "content": TEXT}]
    ) as stream:
        assert stream.get_final_completion().choices[0].message.role == "assistant"
    assert [each.id for each in server.client.models.list()] == [whole.model] == ["encoder"]


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": 2.5},
        {"n": 2},
        {"top_logprobs": 21},
        {"max_tokens": 0},
        {"store": False},
        {"tool_choice": "required"},
        {"response_format": {"type": "json_object"}},
        {"frequency_penalty": 1},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(option, server):
    with pytest.raises(openai.BadRequestError) as caught:
        server.ask(TEXT, **option)
    assert [caught.value.param] == list(option) and caught.value.param in caught.value.message


def test_a_classifiers_logprobs_are_its_confidences(server):
    choice = server.ask(TEXT, logprobs=True, top_logprobs=20).choices[0]
    (label,) = choice.logprobs.content
    assert label.token == label.top_logprobs[0].token == choice.message.content
    assert sum(math.exp(other.logprob) for other in label.top_logprobs) == pytest.approx(1, abs=1e-5)


def user(content):
    return json.dumps({"messages": [{"role": "user", "content": content}]})


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("chat/completions", "{", 400, "Invalid JSON"),
        ("chat/completions", "[" * 1500, 400, "Invalid JSON"),
        ("chat/completions", "[]", 400, "object"),
        ("chat/completions", "{}", 400, "'messages'"),
        ("chat/completions", '{"messages": []}', 400, "no user's turn"),
        ("chat/completions", user(" "), 400, "empty"),
        ("chat/completions", user("\ud83d"), 400, "cannot be used"),
        ("chat/completions", user([{"type": "image_url"}]), 400, "image_url"),
        ("chat/completions", user("a" * 2000), 413, "serve.max_body_bytes"),
        ("feedback", '{"id": "x"}', 400, "Feedback needs 'correct', 'answer'"),
        ("feedback", '{"id": "x", "correct": "no"}', 400, "'correct'"),
        ("feedback", '{"id": "x", "answer": " "}', 400, "'answer'"),
        ("feedback", '{"id": "x", "anwser": "a"}', 400, "'anwser'"),
        ("feedback", '{"id": "chatcmpl-another-0", "correct": true}', 404, "No reply"),
        ("embeddings", "{}", 404, "no such route"),
        ("models", "{}", 405, "another method"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_an_error_in_openais_format(route, body, status, words, server):
    for content in (body, iter([body.encode()])):  # With and without a stated length.
        response = server.user.post(f"/v1/{route}", content=content)
        assert response.status_code == status
        assert words in (error := response.json()["error"])["message"]
        assert set(error) == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    ("method", "route", "allowed"),
    [
        ("POST", "/v1/chat/completions", [API]),
        ("GET", "/v1/models", [API]),
        ("POST", "/v1/feedback", [API, ADMIN]),
        ("GET", "/v1/feedback", [ADMIN]),
        ("POST", "/v1/feedback/x/approve", [ADMIN]),
        ("DELETE", "/v1/feedback/x", [ADMIN]),
        ("GET", "/v1/versions", [ADMIN]),
        ("POST", "/v1/versions/99/restore", [ADMIN]),
        pytest.param("POST", f"/v1/versions/{'9' * 5000}/restore", [ADMIN], id="long"),
        ("POST", "/v1/completions", [API]),
        ("POST", "/v1/responses", [API]),
        ("POST", "/v1/feedback/x/withdraw", [ADMIN]),
        ("POST", "/v1/forget", [ADMIN]),
        ("POST", "/v1/versions/99/pin", [ADMIN]),
        ("DELETE", "/v1/pause", [ADMIN]),
        ("GET", "/", [ADMIN]),
        ("GET", "/metrics", [API, ADMIN]),
        ("GET", "/health", [API, ADMIN, "wrong", None]),
    ],
)
def test_each_route_needs_its_key(method, route, allowed, server):
    def is_let_in(**credentials):
        return httpx2.request(method, server.url + route, **credentials).status_code not in (401, 403, 500)

    keys = [API, ADMIN, "wrong", None]
    assert [
        key for key in keys if is_let_in(headers={"Authorization": f"Bearer {key}"} if key else {})
    ] == allowed
    assert is_let_in(auth=("", ADMIN)) == (route in ("/", "/health"))


def test_under_load_each_answer_is_that_of_its_version_or_a_429(server):
    def ask(number):
        try:
            return server.says(f"refund bo {'ba ' * (number % 2)}")
        except openai.RateLimitError:
            return None

    server.wait_for(lambda: not server.versions()["updating"])
    before, found = server.versions()["live"], []
    server.feedback(reply := server.ask("refund bo"), answer="Money")
    with ThreadPoolExecutor(24) as clients:
        while None not in found or ("Money", before + 1) not in found:
            found += list(clients.map(ask, range(48)))[::2]
            assert len(found) < 20_000
    assert set(found) <= {None, (reply.choices[0].message.content, before), ("Money", before + 1)}
    figures = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(server.user.get("/metrics").text)
        for sample in family.samples
    }
    assert figures["evolvesim_live_version",] == before + 1
    assert figures["evolvesim_requests_total", "/v1/chat/completions", "429"] >= found.count(None)
    assert (
        figures["evolvesim_queries_total",]
        == figures["evolvesim_requests_total", "/v1/chat/completions", "200"]
    )


@pytest.mark.slow
def test_a_new_label_is_held_until_the_admin_approves_it(run, tmp_path):
    settings = [*LEARNS, "serve.new_labels=approve"]
    with serving(tmp_path / "output", run.path, "--out", tmp_path / "server", *settings) as server:
        wanted, junk = server.ask(TEXT), server.ask("login ba")
        for reply, label in ((wanted, "Urgent"), (junk, MARKUP)):
            response = server.user.post("/v1/feedback", json={"id": reply.id, "answer": label})
            assert (response.status_code, response.json()["held"]) == (202, "it is a new label")
        forced = {"id": junk.id, "answer": "Biling", "new_label": True}
        assert server.user.post("/v1/feedback", json=forced).status_code == 403
        held = server.admin.get("/v1/feedback").json()["data"]
        assert [(each["id"], each["state"], *each["answers"]) for each in held] == [
            (wanted.id, "held", "Urgent"),
            (junk.id, "held", MARKUP),
        ]
        assert junk.id in (page := server.admin.get("/").text) and MARKUP not in page
        assert server.admin.delete(f"/v1/feedback/{junk.id}").json()["deleted"]
        assert server.admin.post(f"/v1/feedback/{wanted.id}/approve").json()["counted"]
        server.wait_for_version(1)
        assert (server.says(TEXT), server.versions()["held"]) == (("Urgent", 1), 0)
        assert server.admin.post("/v1/feedback", json=forced).json()["counted"]


def test_a_port_in_use_is_named(run, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        status = main(["serve", str(run.path), "--out", str(tmp_path / "server"), "--port", port])
    assert status == 2 and "already in use" in capsys.readouterr().err


@pytest.mark.slow
def test_on_a_cluster_dead_processes_are_replaced_and_a_killed_server_leaves(run, tmp_path):
    (file := tmp_path / "alive").touch()
    (home := tmp_path / "home").mkdir()
    arguments = [run.path, "--out", tmp_path / "server", *LEARNS, STEERED, f"params.steered.file={file}"]
    arguments += ["cluster.local=false", "cluster.workers=2", "cluster.zero_stage=3", "gate.budget=null"]
    with running_cluster(home, 2) as (_, variables, *_):
        with serving(tmp_path / "first", *arguments, **variables) as server:
            server.feedback(server.ask(TEXT), answer="die")
            server.wait_for(lambda: server.says(TEXT) == ("die", 1))  # No query fails meanwhile.
            assert not file.exists()
            (actor,) = [
                each
                for each in psutil.Process().children(True)
                if re.match("ray::(Server|serve-.*:ping)", "".join(each.cmdline()))
            ]
            actor.kill()
            server.wait_for(lambda: httpx2.get(f"{server.url}/health").status_code == 503)
            server.wait_for(lambda: httpx2.get(f"{server.url}/health").status_code == 200)
            assert server.says(TEXT) == ("die", 1)
            server.kill()
        wait_until(lambda: httpx2.get(f"{server.url}/health").status_code == 404, 60)
        with serving(tmp_path / "second", *arguments, "--resume", "cluster.workers=1", **variables) as server:
            assert server.says(TEXT) == ("die", 1)
            assert (server.restore(0)["live"], server.says(TEXT)) == (0, ("NA", 0))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_memory_learns_and_is_restored_without_ray(models, tmp_path):
    settings = facts.write_scenario(tmp_path, models / "t5") | {"strategy": "memory", "stream.episodes": 1}
    run = sim.simulate(None, settings, out=tmp_path / "run")
    arguments = [run.path, "--out", tmp_path / "server", "serve.wait_seconds=0", "gate.budget=null"]
    with serving(tmp_path / "output", *arguments, "cluster.local=false") as server:
        before = server.says("who is ada")
        for version, question in enumerate(["who is ada", "who is bob"], 1):
            server.feedback(server.ask(question), answer="a cat")
            server.wait_for_version(version)
            assert server.says(question) == ("a cat", version)
            assert (server.restore(0)["live"], server.says("who is ada")) == (0, before)
        titles = ["".join(child.cmdline()) for child in psutil.Process(server.process.pid).children(True)]
        assert not any("ray" in title for title in titles)
