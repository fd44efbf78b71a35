"""The client of an OpenAI-compatible server."""

import threading
import traceback

import pytest

from cluster.errors import TrainingError
from sim.config.schema import ModelConfig, RequestsConfig
from sim.core.errors import InputError
from sim.models.base import Request
from sim.models.ledger import Ledger
from sim.models.writers import open_writer
from sim.resolve.load import load_config
from tests.support.endpoint import endpoint

KEY = "plain-words-that-no-pattern-finds"


def echo(body):
    return body["messages"][-1]["content"].upper()


def ask(server, texts, ledger=None):
    model = open_writer(ModelConfig(endpoint=server.url, name="./a model"))
    model.use_ledger(ledger or Ledger())
    prompts = [model.chat_prompt([{"role": "user", "content": text}]) for text in texts]
    return model.complete(None, list(map(Request, prompts)))


def test_requests_go_side_by_side_and_copies_go_once():
    together = threading.Barrier(4, timeout=30)
    with endpoint(lambda body: (together.wait(), echo(body))[1]) as server:
        assert ask(server, "abcdab") == list("ABCDAB")
    assert len(server.requests) == 4
    assert {(body["model"], body["temperature"], body["max_tokens"]) for body in server.requests} == {
        ("./a model", 0, 32)
    }


def test_a_busy_server_is_asked_again():
    statuses = [429, 503]
    with endpoint(lambda body: (statuses.pop(), {}) if statuses else echo(body)) as server:
        assert ask(server, "a") == ["A"]
    assert len(server.requests) == 3


def test_the_limit_holds_over_attempts_and_nothing_is_paid_for_twice(tmp_path):
    with endpoint(echo) as server:
        for _ in range(2):
            with pytest.raises(TrainingError, match=r"requests\.limit=3"):
                ask(server, "abcde", Ledger(tmp_path, RequestsConfig(limit=3)))
            assert len(server.requests) == 3
        assert ask(server, "abcde", Ledger(tmp_path, RequestsConfig(limit=5))) == list("ABCDE")
        assert len(server.requests) == 5
    assert (tmp_path / "requests.sqlite").stat().st_mode & 0o077 == 0


def test_another_command_does_not_get_the_replies_of_an_earlier_model():
    with endpoint(echo) as server:
        assert ask(server, "a") == ["A"]
        server.reply = lambda body: "changed"
        assert ask(server, "a") == ["changed"]


def test_a_server_that_quotes_the_key_does_not_get_it_printed(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    with endpoint(lambda body: (401, {"error": {"message": f"Bad key {KEY}"}})) as server:
        with pytest.raises(TrainingError, match="OPENAI_API_KEY") as caught:
            ask(server, "a")
        assert server.keys == {KEY}
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_options_that_a_reasoning_model_refuses_are_changed():
    def strict(body):
        refused = [name for name in ("max_tokens", "temperature") if name in body]
        return (400, {"error": {"param": refused[0], "code": "unsupported_parameter"}}) if refused else "fine"

    with endpoint(strict) as server:
        assert ask(server, "a") == ["fine"]
    assert server.requests[-1]["max_completion_tokens"] == 32


def test_a_page_that_is_no_completion_is_named():
    with endpoint(lambda body: (200, {"status": "ok"})) as server, pytest.raises(TrainingError, match="/v1"):
        ask(server, "a")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.endpoint": "localhost:8080"}, "base URL"),
        ({"model.endpoint": "http://ada:secret@127.0.0.1/v1"}, "credential"),
        ({"model.endpoint": "http://127.0.0.1/v1", "strategy": "er"}, "'er' trains weights"),
    ],
)
def test_bad_settings_are_refused_before_any_request(settings, words):
    with pytest.raises(InputError, match=words):
        load_config("demo", settings)
