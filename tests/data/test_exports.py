"""The exports of other tools, read with no keys."""

import json

import pytest

import sim
from sim.resolve.load import load_config
from tests.support.assets import read_corpus
from tests.support.exports import feedback_of, turn, write

SYSTEM, DAY = "You sell bicycles.", 86_400
START = 1_780_000_000
EXCHANGES = [("Open on Sunday?", "No.", 1), ("Do you rent tandems?", "Never.", 0), ("A bell costs?", "4", 1)]
RATED = [(["No."], None), (None, "Never."), (["4"], None)]


def iso(time):
    return f"2026-05-{(time - START) // DAY + 1:02}T10:00:00Z"


def completion(reply, time, reason):
    choice = {"index": 0, "message": turn("assistant", reply, refusal=None), "finish_reason": reason}
    return {"id": f"c{time}", "object": "chat.completion", "created": time, "choices": [choice]}


def responses_output(reply, is_cut):
    status = "incomplete" if is_cut else "completed"
    message = turn("assistant", [{"type": "output_text", "text": reply}], type="message", status=status)
    return {"status": status, "output": [{"type": "reasoning", "id": "r", "summary": []}, message]}


def langchain(kind, text, **more):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": text, **more}}


def openai_pair(question, reply, thumb, time, is_cut):
    request = {"model": "m", "messages": [turn("developer", SYSTEM), turn("user", question)]}
    response = completion(reply, time, "length" if is_cut else "stop")
    return {"request": request, "response": response, "rating": thumb}


def responses_pair(question, reply, thumb, time, is_cut):
    asked = [turn("user", [{"type": "input_text", "text": question}])]
    response = {"object": "response", "created_at": time, **responses_output(reply, is_cut)}
    return {"request": {"instructions": SYSTEM, "input": asked}, "response": response, "rating": thumb}


def stored_response(question, reply, thumb, time, is_cut):
    settings = {"text": {"format": {"type": "text"}}, "instructions": SYSTEM, "input": question}
    return (
        {"object": "response", "created_at": time, "rating": thumb}
        | settings
        | responses_output(reply, is_cut)
    )


def anthropic(question, reply, thumb, time, is_cut):
    request = {"system": [{"type": "text", "text": SYSTEM}], "messages": [turn("user", question)]}
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": reply}]
    response = turn("assistant", parts, type="message", stop_reason="max_tokens" if is_cut else "end_turn")
    return {"request": request, "response": response, "rating": thumb, "createdAt": iso(time)}


def gemini(question, reply, thumb, time, is_cut):
    asked = [{"role": "user", "parts": [{"text": question}]}]
    content = {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": reply}]}
    response = {"candidates": [{"content": content, "finishReason": "MAX_TOKENS" if is_cut else "STOP"}]}
    request = {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "contents": asked}
    return {"request": request, "response": response, "rating": thumb, "ts": time}


def open_webui_chat(question, reply, is_cut, **more):
    thought = f'<details type="reasoning" done="true">\nHm.\n</details>\n{reply}'
    messages = [
        turn("user", question, id="u", parentId=None),
        turn("assistant", thought, id="a", parentId="u", done=not is_cut, **more),
    ]
    return {"params": {"system": SYSTEM}, "history": {"messages": {m["id"]: m for m in messages}}}


def open_webui_feedback(question, reply, thumb, time, is_cut):
    chat = open_webui_chat(question, reply, is_cut)
    chat["history"]["messages"]["b"] = turn("assistant", "A second try.", id="b", parentId="u")
    chat["messages"] = [chat["history"]["messages"][key] for key in "ub"]
    rated = {"data": {"rating": thumb or -1, "comment": ""}, "meta": {"message_id": "a"}}
    return rated | {"snapshot": {"chat": {"chat": chat}}, "created_at": time}


def open_webui_chats(question, reply, thumb, time, is_cut):
    chat = open_webui_chat(question, reply, is_cut, timestamp=time, annotation={"rating": thumb or -1})
    return {"id": str(time), "user_id": "u", "title": "Bikes", "chat": chat}


def langfuse(question, reply, thumb, time, is_cut):
    asked = [{"type": "system", "content": SYSTEM}, {"type": "human", "content": question}]
    said = {
        "type": "ai",
        "content": reply,
        "response_metadata": {"finish_reason": "length" if is_cut else "stop"},
    }
    trace = {"id": str(time), "timestamp": iso(time), "name": "shop", "sessionId": None, "tags": []}
    calls = {"input": {"args": [], "kwargs": {"messages": asked}}, "output": {"messages": [*asked, said]}}
    return trace | calls | {"user_feedback": [thumb], "toxicity": [1]}


def langsmith(question, reply, thumb, time, is_cut):
    inputs = {"messages": [[langchain("System", SYSTEM), langchain("Human", question)]]}
    details = {"finish_reason": "length" if is_cut else "stop"}
    outputs = {
        "generations": [[{"text": reply, "generation_info": details, "message": langchain("AI", reply)}]]
    }
    run = {"id": str(time), "run_type": "llm", "start_time": iso(time), "inputs": inputs, "outputs": outputs}
    return run | {"feedback_stats": {"user_score": {"n": 1, "avg": thumb}, "toxic": {"n": 1, "avg": 1}}}


def litellm(question, reply, thumb, time, is_cut):
    call = {"call_type": "acompletion", "startTime": time + 0.5, "response_time": 1.5, "rating": thumb}
    messages = [turn("system", SYSTEM), turn("user", question)]
    return call | {"messages": messages, "response": completion(reply, START, "length" if is_cut else "stop")}


def attributes(question, reply, thumb, is_cut):
    def parts(text):
        return [{"type": "text", "content": text}]

    said = {"role": "assistant", "parts": parts(reply), "finish_reason": "length" if is_cut else "stop"}
    return {
        "gen_ai.system_instructions": json.dumps(parts(SYSTEM)),
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": parts(question)}]),
        "gen_ai.output.messages": json.dumps([said, said | {"parts": parts("Another choice.")}]),
        "rating": str(thumb),
    }


def span(question, reply, thumb, time, is_cut):
    return {"span_id": str(time), "start_time": iso(time)} | attributes(question, reply, thumb, is_cut)


def otlp(question, reply, thumb, time, is_cut):
    pairs = attributes(question, reply, thumb, is_cut).items()
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in pairs]
    spans = [{"spanId": str(time), "startTimeUnixNano": f"{time}000000000", "attributes": listed}]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


TOOLS = [
    *(openai_pair, responses_pair, stored_response, anthropic, gemini, open_webui_feedback),
    *(open_webui_chats, langfuse, langsmith, litellm, span, otlp),
]


def exported(tool, is_cut=False):
    """The newest row comes first."""
    return [tool(*exchange, START + day * DAY, is_cut) for day, exchange in enumerate(EXCHANGES)][::-1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_gives_the_same_queries_in_time_order(read, tool):
    for suffix in ["jsonl", "json"] if tool is otlp else ["jsonl", "json", "csv"]:
        table = read(exported(tool), f"log.{suffix}")
        assert table["input"].tolist() == [question for question, _, _ in EXCHANGES]
        assert (feedback_of(table), set(table["context"])) == (RATED, {f"system: {SYSTEM}"})


@pytest.mark.parametrize("tool", TOOLS)
def test_a_reply_that_was_cut_off_is_no_right_answer_even_if_it_was_liked(read, tool):
    with pytest.warns(match="its reply is cut off"):
        assert feedback_of(read(exported(tool, is_cut=True))) == [(None, None), RATED[1], (None, None)]


def test_a_later_thumbs_up_does_not_make_it_one(read):
    row = {"id": 1, "prompt": "?", "reply": "It is", "finish_reason": "length"}
    with pytest.warns(match="its reply is cut off"):
        assert feedback_of(read([row], feedback=[{"id": 1, "correct": True}])) == [(None, None)]


@pytest.mark.parametrize("later", ["later.jsonl", "later.csv"])
def test_langsmiths_feedback_is_joined_by_its_run(read, later):
    runs = [run | {"feedback_stats": None} for run in exported(langsmith)]
    scores = [("thumbs", 0, {"output": "On Saturdays."}), ("thumbs", 0, None), ("toxic", 1, None)]
    feedback = [
        {"id": f"f{day}", "run_id": START + day * DAY, "key": key, "score": score, "correction": correction}
        for day, (key, score, correction) in enumerate(scores)
    ]
    with pytest.warns(match=r"data\.columns\.rating=toxic"):
        found = feedback_of(read(runs, feedback=feedback, later=later))
    assert found == [(["On Saturdays."], "No."), (None, "Never."), (None, None)]


def test_langfuses_scores_are_joined_by_their_trace(read):
    traces = [trace | {"user_feedback": None} for trace in exported(langfuse)]
    scores = [
        {"id": f"s{day}", "traceId": START + day * DAY, "name": "user-feedback", "value": thumb}
        for day, (_, _, thumb) in enumerate(EXCHANGES)
    ]
    assert feedback_of(read(traces, feedback=scores)) == RATED


@pytest.mark.parametrize("votes", [[1, 0], [0.5], []])
def test_votes_that_disagree_are_no_rating(read, votes):
    assert feedback_of(read([exported(langfuse)[0] | {"user_feedback": votes}])) == [(None, None)]


def test_a_score_of_another_name_is_read_once_it_is_named(read):
    assert feedback_of(read(exported(langsmith), column_rating="toxic"))[1] == (["Never."], None)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"question": "Open?", "user_id": "u"}, {"answer": "No.", "sources": []}),
        ({"model": "m", "prompt": "Open?"}, {"model": "m", "response": "No.", "done": True}),
        ([{"from": "human", "value": "Open?"}], [{"type": "text", "text": "No."}]),
        ("Open?", {"result": "No.", "usage": {"tokens": 2}}),
    ],
)
def test_an_envelope_is_never_a_question_or_an_answer(read, suffix, asked, said):
    table = read([{"input": asked, "output": said, "rating": "up"}], f"log.{suffix}")
    assert (table["input"].tolist(), feedback_of(table)) == (["Open?"], [(["No."], None)])


def test_an_unknown_envelope_is_refused_with_advice_that_works(read):
    rows = [exported(langfuse)[0] | {"input": {"topic": "Bells", "shop": "North"}}]
    with pytest.raises(sim.InputError, match=r"data\.columns\.input=input\.topic"):
        read(rows, "log.csv")
    assert read(rows, "log.csv", column_input="input.topic")["input"].tolist() == ["Bells"]


@pytest.mark.parametrize("text", ['{"answer": "No."}', '{"error": {"code": 4}}', '{"candidates": ["Ada"]}'])
def test_json_that_a_model_is_to_write_stays_text(read, text):
    assert feedback_of(read([{"prompt": "?", "completion": text}], "log.csv")) == [([text], None)]


def test_tool_calls_of_any_vendor_are_context(read):
    call = {"type": "tool_use", "id": "t", "name": "stock", "input": {"item": 7}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "0"}
    items = [
        {"type": "function_call", "call_id": "t", "name": "stock", "arguments": '{"item": 7}'},
        {"type": "function_call_output", "call_id": "t", "output": "0"},
    ]
    for steps in ([turn("assistant", [call]), turn("user", [result])], items):
        (row,) = read([{"messages": [turn("user", "Bells?"), *steps, turn("assistant", "No.")]}]).itertuples()
        assert (row.input, row.context) == ("Bells?", 'assistant: stock({"item": 7})\ntool: 0')


def chat(*replies, **more):
    """Each reply follows a question of its own."""
    turns = [said for n, reply in enumerate(replies) for said in (turn("user", f"q{n}"), reply)]
    return {"id": "c", "messages": turns, **more}


def reply(text, **more):
    return turn("assistant", text, **more)


SPOKEN = [("human", "q0"), ("gpt", "a"), ("human", "q1"), ("gpt", "b")]


@pytest.mark.parametrize(
    "row",
    [
        chat(reply("a"), reply("b"), system=SYSTEM),
        {
            "id": "c",
            "system": SYSTEM,
            "conversations": [{"from": who, "value": text} for who, text in SPOKEN],
        },
        {
            "id": "c",
            "system": SYSTEM,
            "history": [["q0", "a"]],
            "instruction": "q1",
            "input": "",
            "output": "b",
        },
    ],
)
@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_every_reply_of_an_example_is_a_target(read, row, suffix):
    table = read([row], f"log.{suffix}")
    assert table[["id", "input", "answers"]].to_numpy().tolist() == [["c/1", "q0", ["a"]], ["c", "q1", ["b"]]]
    assert table["context"].tolist() == [f"system: {SYSTEM}", f"system: {SYSTEM}\nuser: q0\nassistant: a"]


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        (chat(reply("a", weight=1), reply("b", weight=0)), [(["a"], None)]),
        (chat(reply("a", weight=0), reply("b")), [(["b"], None)]),
        (chat(reply("a"), reply("b"), rating="up"), [(["b"], None)]),
        (chat(reply("a", weight=1), reply("b", weight=1), rating="down"), [(None, "b")]),
        (
            chat(reply("a", rating=-1), reply("b", rating=0), reply("c", rating=1)),
            [(None, "a"), (["c"], None)],
        ),
        (chat(reply("a", correction="z"), reply("b")), [(["z"], "a"), (None, None)]),
        (
            {"messages": [turn("user", "q"), reply("a"), turn("user", "No, that's wrong"), reply("b")]},
            [(["b"], None)],
        ),
        ({"prompt": chat(reply("a"))["messages"] + [turn("user", "q")], "completion": "b"}, [(["b"], None)]),
    ],
)
def test_but_not_one_that_is_weighed_rated_or_protested_otherwise(read, row, wanted):
    assert feedback_of(read([row])) == wanted


def test_alpacas_instruction_and_input_are_both_the_prompt(read):
    row = {"instruction": "Translate.", "input": "Klingel", "output": "bell"}
    for settings in (
        {},
        {"column_input": "input"},
        {"column_input": "instruction", "column_answer": "output"},
    ):
        table = read([row], **settings)
        assert (table["input"].tolist(), feedback_of(table)) == (
            ["Translate.\n\nKlingel"],
            [(["bell"], None)],
        )


@pytest.mark.parametrize("task", ["generate", "classify"])
def test_labelled_data_may_have_any_layout(tmp_path, task):
    rows = [{"conversations": [{"from": who, "value": text} for who, text in SPOKEN]}]
    settings = {"task": task, "model.name": "a/b", "data.upstream": str(write(tmp_path / "seed.json", rows))}
    (samples,) = read_corpus(load_config("demo", settings))["upstream"].values()
    assert [(sample.question, sample.answers) for sample in samples] == [("q0", ("a",)), ("q1", ("b",))]


def scored(key, score, **more):
    return {"run_id": START, "key": key, "score": score, **more}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("feedback", "wanted"),
    [
        ([scored("user_score", 0), scored("helpfulness", 1)], (None, "No.")),
        ([scored("correctness", 1, correction={"score": 0})], (None, "No.")),
        ([scored("thumbs", 0, correction={"desired": "Yes.", "why": "It is so."})], (None, "No.")),
        ([scored("thumbs_down", 1)], (None, "No.")),
        ([scored("correctness", 0.8)], (None, None)),
    ],
)
def test_no_later_score_makes_a_rejected_reply_right(read, feedback, wanted):
    run = exported(langsmith)[-1] | {"feedback_stats": None}
    assert feedback_of(read([run], feedback=feedback, later="later.jsonl")) == [wanted]


def test_langfuses_scores_may_be_inline_or_about_a_generation(read):
    trace = {key: value for key, value in exported(langfuse)[-1].items() if key != "user_feedback"}
    scores = [{"name": "output", "dataType": "CORRECTION", "stringValue": "Yes.", "comment": "We are open."}]
    table = read([trace | {"scores": scores}])
    assert feedback_of(table) == [(["Yes."], "No.")] and table["comment"][0] == "We are open."
    generation = [trace | {"id": "g", "traceId": "t", "startTime": iso(START)}]
    score = {"id": "s", "trace_id": "t", "name": "thumbs", "value": 0}
    assert feedback_of(read(generation, feedback=[score | {"observation_id": "g"}])) == [(None, "No.")]
    assert feedback_of(read(generation, feedback=[score], column_id="traceId")) == [(None, "No.")]


def test_the_query_of_a_traced_function_is_its_argument(read):
    trace = exported(langfuse)[-1] | {"input": {"args": ["Open?"], "kwargs": {"user_id": "u1"}}}
    assert read([trace])["input"].tolist() == ["Open?"]


@pytest.mark.parametrize(
    "text", ['{"answer": "Ada", "sure": 3}', '{"mood": "glad"}', '{"name": "Ada", "age": 3}']
)
def test_json_that_a_model_wrote_is_kept_whole(read, text):
    rows = [{"request": {"messages": [turn("user", "Who?")]}, "response": text, "rating": "up"}]
    rows += (
        []
        if "answer" in text
        else [exported(langfuse)[-1] | {"input": [turn("user", "Who?")], "output": text}]
    )
    for row in rows:
        assert feedback_of(read([row], "log.csv")) == [([text], None)]


def test_a_correction_in_json_is_a_text(read):
    text = '{"type": "user", "text": "Ada", "usage": {"days": 1}}'
    assert feedback_of(read([{"prompt": "?", "correction": text}])) == [([text], None)]


@pytest.mark.parametrize(
    "more",
    [{"metadata": {"finish_reason": "length"}}, {"status": "incomplete"}, {"stopReason": "max_tokens"}],
)
def test_the_row_may_say_that_its_reply_was_cut_off(read, more):
    with pytest.warns(match="its reply is cut off"):
        assert feedback_of(read([chat(reply("It is"), rating="up") | more])) == [(None, None)]


@pytest.mark.parametrize("name", ["system", "instructions", "System Prompt", "systemPrompt"])
def test_a_system_prompt_beside_plain_columns_is_kept(read, name):
    assert read([{"question": "?", "response": "No.", name: SYSTEM}])["context"][0] == f"system: {SYSTEM}"


def test_a_prefilled_reply_with_citations_is_one_text(read):
    parts = [{"type": "text", "text": text, "citations": []} for text in (" 4", " euros", ".")]
    request = {"messages": [turn("user", "A bell costs?"), reply("It costs")]}
    table = read([{"request": request, "response": reply(parts), "rating": 1}])
    assert feedback_of(table) == [(["It costs 4 euros."], None)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "row",
    [
        {"session_id": 1, "tags": "", "input": "?", "output": "b", "label": "a"},
        {"question": "?", "answer": "a", "parent_id": 1, "attributes": "red"},
        chat(reply("a"), parallel_tool_calls=False, tools=[]),
    ],
)
def test_a_few_of_a_tools_names_change_nothing(read, row):
    assert read([row])["answers"].tolist() == [["a"]]
