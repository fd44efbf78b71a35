import json
import shutil
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import sim
from sim.config.layers import Layer, nest
from sim.data.logs.chats import as_query, messages_in
from sim.models import conversations
from sim.resolve.components import task_of, validated
from sim.tasks.reading import read_source
from strategies import Query
from tests.support.tiny import TEMPLATE, trained_on

CALL = {"function": {"name": "stock", "arguments": '{"item": 7}'}}
CHAT = [
    {"role": "system", "content": "ada keeps cats"},
    {"role": "user", "content": "who?"},
    {"role": "assistant", "content": "ben"},
    {"role": "user", "content": "where?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "oslo"},
]
TEMPLATES = {
    "without tools": TEMPLATE,
    "with tools": TEMPLATE.replace(
        "{{ m.content }}",
        "{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{{ c.function.name }}#{{ c.function.arguments.item + 1 }}{% endfor %}",
    ),
    "that drops other roles": TEMPLATE.replace(
        "in messages", "in messages if m.role in ('user', 'assistant')"
    ),
    "that insists on turns": TEMPLATE.replace(
        "<|{{",
        "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('turns') }}{% endif %}<|{{",
    ),
}


def generate_task(folder, **more):
    given = {
        "task": "generate",
        "model.name": str(folder),
        "model.max_input_tokens": 90,
        "model.max_answer_tokens": 8,
    }
    return task_of(validated([Layer(nest(given | {"model.dropout": 0} | more))])).opened()


def query_of(messages):
    return Query(*as_query(messages_in(messages), None))


def read_by(task, query):
    return task.pretrained.tokenizer.decode(task.encode_query(query))


@pytest.fixture(scope="module")
def chat(models):
    return generate_task(models / "chat")


def test_a_chat_is_read_through_the_template_and_only_the_reply_has_a_loss(chat, models):
    tokenizer, model = (
        kind.from_pretrained(models / "chat") for kind in (AutoTokenizer, AutoModelForCausalLM)
    )
    prompt = tokenizer.apply_chat_template(CHAT[:4], add_generation_prompt=True)["input_ids"]
    reply = tokenizer("in\n\noslo<|stop|>")["input_ids"]
    row = chat.example(query_of(CHAT[:4]), ["in\n\noslo"])
    assert (list(row.inputs), list(row.targets)) == (prompt, reply)
    expected = model(torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])).loss
    (output,) = chat.outputs(chat.pretrained.load_model(), [row], 0.0)
    assert output.token_losses.mean().item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_turn_reaches_the_model_whatever_its_template_knows(models, tmp_path, name):
    folder = shutil.copytree(models / "chat", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATES[name])
    text = read_by(generate_task(folder, **{"model.max_input_tokens": 200}), query_of(CHAT))
    call = "stock#8" if name == "with tools" else 'stock({"item": 7})'
    places = [text.index(part) for part in ("ada keeps cats", "who?", "ben", "where?", call, "oslo")]
    assert places == sorted(places) and "None" not in text and text.endswith("<|assistant|>")


def test_a_model_without_a_template_reads_a_prompt_as_it_is_and_a_chat_as_a_transcript(models):
    task = generate_task(models / "gpt2")
    assert read_by(task, Query("ada lives in")) == "ada lives in"
    assert read_by(task, query_of(CHAT[1:4])) == "user: who?\nassistant: ben\nuser: where?\nassistant:"


def test_the_prompt_the_context_and_the_system_turn_go_around_the_input(models):
    task = generate_task(models / "chat", **{"model.prompt": "Sum up: {input}", "generate.system": "tea"})
    text = read_by(task, Query("{a}<|stop|>", "cats"))
    assert text == "<|system|>tea<|stop|>\n<|user|>cats\n\nSum up: {a}< |stop|><|stop|>\n<|assistant|>"
    assert "tea" not in read_by(task, query_of(CHAT[:2]))


def test_a_long_chat_loses_its_oldest_exchanges_first(chat):
    text = read_by(chat, query_of([CHAT[0], *CHAT[1:3] * 50, CHAT[3]]))
    assert text.startswith("<|system|>ada keeps cats<|stop|>\n<|user|>who?") and "<|user|>where?" in text
    assert 0 < text.count("who?") == text.count("ben") < 50


@pytest.mark.parametrize("turns", [CHAT[1:3], CHAT[:1]], ids=["exchanges", "system turns"])
def test_a_chat_of_very_many_turns_is_rendered_few_times(chat, turns, monkeypatch):
    monkeypatch.setattr(
        conversations, "conversation_ids", render := Mock(wraps=conversations.conversation_ids)
    )
    assert len(chat.encode_query(query_of([*turns * 300, CHAT[3]]))) <= 90
    assert render.call_count <= 50


@settings(max_examples=40, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["system", "user", "assistant", "tool"]), st.integers(0, 900)), max_size=12
    ),
    st.integers(0, 12),
)
def test_any_chat_is_made_to_fit(chat, turns, place):
    messages = [{"role": role, "content": "né " * length} for role, length in turns]
    messages.insert(place, {"role": "user", "content": "who?"})
    if (query := query_of(messages)).question:
        assert len(chat.encode_query(query)) <= 90 and read_by(chat, query).endswith("<|assistant|>")


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "chat"])
def test_each_kind_of_model_learns_to_tell_chats_by_their_earlier_turns(models, name):
    task = generate_task(models / name, **{"model.max_input_tokens": 60})
    chats = {
        city: [{"role": "system", "content": f"ada lives in {city}"}, CHAT[3]] for city in ("oslo", "paris")
    }
    rows = [task.example(query_of(messages), [city]) for city, messages in chats.items()]
    model = trained_on(task, rows, lr=0.02, steps=120, clip=1)
    assert task.predict(model, [row.inputs for row in rows]) == list(chats)


def test_labelled_data_has_the_layouts_of_a_log_and_needs_its_answers(chat, tmp_path):
    rows = [{"messages": CHAT[:3]}, {"prompt": "who?", "completion": "ada"}]
    (path := tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [each.answers for each in read_source(chat, str(path))] == [("ben",), ("ada",)]
    path.write_text(json.dumps({"prompt": "who?", "reply": "ada"}))
    with pytest.raises(sim.InputError, match="line 1: it has no right answer"):
        read_source(chat, str(path))


@pytest.mark.parametrize("prompt", ["{question}", "{input} {input}", "{input} {"])
def test_a_prompt_needs_its_input_once(models, prompt):
    with pytest.raises(sim.InputError, match=r"must hold \{input\}"):
        generate_task(models / "chat", **{"model.prompt": prompt})
