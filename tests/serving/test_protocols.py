"""OpenAI's three protocols, on a model that writes."""

import json
import signal
import subprocess

import openai
import pytest
import torch
import yaml
from openai.types.responses import Response
from transformers import AutoModelForCausalLM

from sim.data.logs.events import events_in, segments_of
from sim.resolve.components import task_of
from sim.resolve.load import load_config
from sim.workflows.serve.http.asking import added_text
from strategies import Query
from tests.support.command import ROOT
from tests.support.logs import write_lines
from tests.support.server import API, serving

pytestmark = pytest.mark.xdist_group("protocols")
QUESTION, TOKENS = "who is it", 12
TOOL = {"type": "function", "function": {"name": "look", "parameters": {}}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("protocols")


@pytest.fixture(scope="module")
def server(models, folder):
    rows = write_lines(
        folder / "rows.jsonl", [{"input": f"q{number}", "answer": "a"} for number in range(60)]
    )
    model = {"name": str(models / "gpt2"), "max_input_tokens": 32, "max_answer_tokens": TOKENS}
    config = {"task": "generate", "strategy": "frozen", "model": model, "data": {"upstream": str(rows)}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    arguments = ["--config", folder / "config.yaml", "--out", folder / "server", "gate.budget=null"]
    with serving(folder / "output", *arguments) as own:
        yield own
        with own.ask(QUESTION + " now", stream=True):
            own.process.send_signal(signal.SIGTERM)
        assert own.process.wait(60) == 0 and "Traceback" not in own.output


def text_of(reply):
    return reply.choices[0].message.content


def test_all_three_give_one_reply_whole_or_streamed_under_an_id_that_takes_feedback(server):
    client, whole = server.client, text_of(server.ask(QUESTION, tools=[TOOL], tool_choice="auto"))
    chunks = list(server.ask(QUESTION, stream=True))
    pieces = list(client.completions.create(model="any", prompt=[QUESTION], stream=True))
    with client.responses.stream(model="any", input=QUESTION) as stream:
        events = list(stream)
    raw = client.responses.with_raw_response.create(
        model="any", input=[{"role": "user", "content": QUESTION}]
    )
    response = Response.model_validate(json.loads(raw.content))
    texts = [
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
        "".join(piece.choices[0].text for piece in pieces),
        "".join(event.delta for event in events if event.type == "response.output_text.delta"),
        events[-1].response.output_text,
        response.output_text,
        client.completions.create(model="any", prompt=QUESTION).choices[0].text,
    ]
    assert whole and set(texts) == {whole} and raw.headers["x-request-id"] == response.id
    assert [event.sequence_number for event in events] == list(range(len(events)))
    for reply in (chunks[0], pieces[0], events[0].response, response):
        assert server.feedback(reply, correct=False)["counted"]


def test_a_new_reply_is_streamed_in_pieces(server):
    chunks = [chunk.choices[0].delta.content for chunk in server.ask("who was there", stream=True)]
    assert len(list(filter(None, chunks))) > 2


def test_a_seed_repeats_a_sample_and_top_p_narrows_it(server):
    greedy = text_of(server.ask(QUESTION))
    first, again, other = (text_of(server.ask(QUESTION, temperature=1, seed=seed)) for seed in (1, 1, 2))
    assert first == again and len({greedy, first, other}) == 3
    assert text_of(server.ask(QUESTION, temperature=1, top_p=0)) == greedy
    assert len({text_of(server.ask(QUESTION, temperature=1)) for _ in range(3)}) > 1


def test_logprobs_are_those_of_transformers_and_the_log_has_their_sum(server, models, folder):
    model = AutoModelForCausalLM.from_pretrained(models / "gpt2")
    task = task_of(load_config(folder / "config.yaml", {})).opened()
    prompt = torch.tensor([task.prompt_for(Query(QUESTION)).ids])
    found = model.generate(
        prompt, max_new_tokens=TOKENS, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    wanted = torch.cat(found.logits).log_softmax(1).topk(2).values
    reply = server.ask(QUESTION, logprobs=True, top_logprobs=2)
    tokens = reply.choices[0].logprobs.content
    assert "".join(token.token for token in tokens).strip() == text_of(reply).strip()
    torch.testing.assert_close(
        torch.tensor([[top.logprob for top in one.top_logprobs] for one in tokens]), wanted
    )
    *_, logged = (
        event for event in events_in(segments_of(folder / "server")[-1]) if event["event"] == "query"
    )
    assert logged["logprob"] == pytest.approx(float(wanted[:, 0].sum()), abs=1e-4)
    older = server.client.completions.create(model="any", prompt=QUESTION, logprobs=1)
    assert older.choices[0].logprobs.token_logprobs == pytest.approx(wanted[:, 0].tolist(), abs=1e-4)
    short = server.ask(QUESTION, logprobs=True, max_tokens=3).choices[0]
    assert "".join(token.token for token in short.logprobs.content).strip() == short.message.content.strip()


def test_open_webuis_request_is_answered(server):
    body = {"stream": True, "model": "gpt2", "messages": [{"role": "user", "content": QUESTION}]}
    response = server.user.post(
        "/v1/chat/completions", json=body | {"stream_options": {"include_usage": True}}
    )
    assert response.headers["content-type"].startswith("text/event-stream") and response.text.endswith(
        "[DONE]\n\n"
    )


def test_a_conversation_that_the_server_would_have_to_keep_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="all earlier turns"):
        server.client.responses.create(model="any", input=QUESTION, previous_response_id="resp_1")


def test_a_stream_sends_nothing_twice_when_an_indentation_comes_late():
    assert [added_text(*pair) for pair in [("", "  a"), ("a", "  a\nb"), ("ab", "a")]] == ["  a", "\nb", ""]


@pytest.mark.slow
def test_langchain_llamaindex_and_litellm_work_with_their_defaults(server):
    from benchmarks.speed.episodes import peer_python

    python = peer_python("clients", ["langchain-openai", "llama-index-llms-openai-like", "litellm"])
    output = subprocess.check_output(
        [python, ROOT / "tests/support/clients.py", f"{server.url}/v1", API, QUESTION]
    )
    replies, wanted = json.loads(output.splitlines()[-1]), text_of(server.ask(QUESTION))
    assert {text for client, text in replies.items() if "sampled" not in client} == {wanted}
    assert any(text for client, text in replies.items() if "sampled" in client)
