"""OpenAI's protocol for chat completions, and the bodies of the server's own routes."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from sim.core.indentation import trimmed
from sim.data.logs.chats import as_query, messages_in
from sim.data.rows import check_texts
from sim.results.storage.activity import Status
from sim.runtime.requests import Completion, FeedbackRequest, QueryRequest, Receipt, Rejection
from strategies import Feedback, Query
from strategies.feedback import thumb_of

Body = TypeVar("Body", bound=BaseModel)
MOST_MESSAGES = 2048
LONGEST_COMMENT = 2000
STATUSES = {
    "invalid_request": 400,
    "unsupported_parameter": 400,
    "invalid_api_key": 401,
    "wrong_key": 403,
    "not_found": 404,
    "wrong_method": 405,
    "expired": 410,
    "too_large": 413,
    "overloaded": 429,
    "failed": 500,
    "unavailable": 503,
}
WITHOUT_EFFECT = (
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "metadata",
    "service_tier",
    "seed",
    "top_p",
    "parallel_tool_calls",
)
"""The options that hold whatever their value, since a version's answer involves no chance and no tool."""
HONOURED: dict[str, tuple[list[Any], str]] = {
    "temperature": ([0], "answers are never sampled, so that they are those of the simulation"),
    "n": ([1], "a version has one answer to a query"),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), ([0], "decoding is that of the simulation")),
    "logit_bias": ([{}], "decoding is that of the simulation"),
    "logprobs": ([False], "an answer may come from a memory, which has no probabilities"),
    "tools": ([[]], "the server calls no tools"),
    "tool_choice": (["none", "auto"], "the server calls no tools"),
    "response_format": ([{"type": "text"}], "answers are plain text"),
    "modalities": ([["text"]], "answers are plain text"),
    "store": ([True], "every query is logged, for its feedback"),
}
"""For each option that holds only with some values: those, and why no other does."""


class RequestError(Exception):
    """A request that is answered with an error."""

    def __init__(self, rejection: Rejection) -> None:
        self.rejection, self.status = rejection, STATUSES[rejection.code]

    def body(self) -> dict[str, Any]:
        """Return the error in OpenAI's format."""
        client_error = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else client_error
        return {"error": {**vars(self.rejection), "type": kind}}


class StreamOptions(BaseModel, extra="forbid", strict=True):
    """The `stream_options` of a chat completion."""

    include_usage: bool | None = None


class Chat(BaseModel, extra="allow", strict=True):
    """The body of a request for a chat completion. Any `model` names the one that is served."""

    messages: list[Any] = Field(max_length=MOST_MESSAGES)
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None

    def request(self) -> QueryRequest:
        """Return what it asks, or raise an error that names what cannot be done."""
        for name, value in (self.model_extra or {}).items():
            values, reason = HONOURED.get(name, ([], "the server has no such option"))
            if not (value is None or name in WITHOUT_EFFECT or value in values):
                remedy = f", or set it to {json.dumps(values[0])}" if values else ""
                message = f"'{name:.80}' cannot be honoured: {reason}. Leave it out{remedy}."
                raise RequestError(Rejection("unsupported_parameter", message, name[:80]))
        try:
            messages = messages_in(self.messages)
            query = Query(*as_query(messages, None))
            check_texts(*query.asked.values())
            if not query.question:
                raise ValueError("the user's last turn is empty")
            if messages[-1]["role"] == "assistant":
                raise ValueError("the last turn is the assistant's, and a reply cannot be continued")
        except (ValueError, RecursionError) as error:
            raise _invalid(f"'messages' cannot be used: {error}.", "messages") from error
        limits = filter(None, (self.max_tokens, self.max_completion_tokens))
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return QueryRequest(query, min(limits, default=None), tuple(filter(None, stop)))


def _not_blank(answer: str) -> str:
    """Return a correction without the white space around it, but with its indentation."""
    if not answer.strip():
        raise ValueError("it is blank")
    return trimmed(answer)


class FeedbackBody(BaseModel, extra="forbid", strict=True):
    """The body of a request that gives feedback."""

    id: str
    correct: bool | None = None
    answer: Annotated[str, AfterValidator(_not_blank)] | None = None
    score: float | None = Field(None, ge=0, le=1)
    stars: int | None = Field(None, ge=1, le=5)
    rejected: Annotated[str, AfterValidator(_not_blank)] | None = None
    comment: Annotated[str, Field(max_length=LONGEST_COMMENT)] | None = None
    new_label: bool = False

    def request(self, server_id: str, by_admin: bool) -> FeedbackRequest:
        """Return what it says, or raise unless it is about a reply of this server."""
        if self.new_label and not by_admin:
            raise RequestError(Rejection("wrong_key", "'new_label' needs the admin key.", "new_label"))
        if sum(rating is not None for rating in (self.correct, self.score, self.stars)) > 1:
            raise _invalid("Give only one of 'correct', 'score' and 'stars'.", "score")
        score = self.score if self.stars is None else (self.stars - 1) / 4
        correct = self.correct if score is None else thumb_of(score)
        if self.rejected and not (correct or self.answer):
            raise _invalid("'rejected' needs the reply that beat it: 'answer', or a thumbs-up.", "rejected")
        for name in ("answer", "rejected", "comment"):
            try:
                check_texts(getattr(self, name) or "")
            except ValueError as error:
                raise _invalid(f"'{name}' cannot be used: {error}.", name) from error
        feedback = Feedback(
            answers=None if self.answer is None else (self.answer,),
            correct=correct,
            rejected=self.rejected,
            time=round(time.time(), 3),
            score=score,
            comment=(self.comment or "").strip() or None,
        )
        if feedback.is_empty:
            raise _invalid("Feedback needs 'correct', 'answer', 'score', 'stars' or 'comment'.", "correct")
        return FeedbackRequest(replace(feedback, id=number_of(self.id, server_id)), by_admin, self.new_label)


def number_of(id: str, server_id: str) -> int:
    """Return the number in a reply's id, or raise unless that is one of this server's."""
    found = re.fullmatch(rf"chatcmpl-{server_id}-([0-9]{{1,18}})", id)
    if not found:
        raise RequestError(Rejection("not_found", "No reply of this server has that id.", "id"))
    return int(found[1])


def parsed(schema: type[Body], content: bytes) -> Body:
    """Return a request's body, or raise an error that names its first fault."""
    try:
        return schema.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])[:80] if problem["loc"] else None
        raise _invalid(
            f"{repr(name) if name else 'The body'} cannot be used: {problem['msg']}.", name
        ) from error


def completion_body(completion: Completion, server_id: str, model: str) -> dict[str, Any]:
    """Return a chat completion."""
    message = {"role": "assistant", "content": completion.text, "refusal": None}
    reason, tokens = "length" if completion.is_cut else "stop", completion.completion_tokens
    return {
        "id": f"chatcmpl-{server_id}-{completion.id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "system_fingerprint": str(completion.version),
        "shortened": completion.shortened,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": tokens,
            "total_tokens": completion.prompt_tokens + tokens,
        },
    }


def completion_events(body: dict[str, Any], options: StreamOptions | None) -> Iterator[str]:
    """Yield a chat completion as server-sent events."""
    (choice,), has_usage = body["choices"], bool(options and options.include_usage)
    shared = {key: value for key, value in body.items() if key != "usage"} | (
        {"usage": None} if has_usage else {}
    )
    steps = [({"role": "assistant", "content": ""}, None), ({"content": choice["message"]["content"]}, None)]
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]}
        for delta, reason in [*steps, ({}, choice["finish_reason"])]
    ]
    if has_usage:
        chunks.append({"choices": [], "usage": body["usage"]})
    for chunk in chunks:
        yield f"data: {json.dumps(shared | {'object': 'chat.completion.chunk'} | chunk)}\n\n"
    yield "data: [DONE]\n\n"


def versions_body(status: Status) -> dict[str, Any]:
    """Return the versions and the refused updates, the oldest first."""
    versions, refused = [], []
    for entry in status.activity.updates:
        shared = {
            "created": int(entry.time),
            "errors": entry.errors,
            "left_out": entry.left_out,
            "gate": entry.gate,
        }
        if entry.version is None:
            refused.append(shared | {"reason": entry.refusal})
        else:
            version = {
                "version": entry.version,
                "parent": status.parent(entry.version),
                "live": entry.version == status.live,
                "restorable": entry.is_stored,
                "kl": entry.kl,
            }
            versions.append(version | shared)
    return {
        "object": "list",
        "live": status.live,
        "updating": status.is_updating,
        "data": versions,
        "refused": refused,
        **{state: len(status.activity.listed(state)) for state in ("held", "retrying", "set_aside")},
    }


def receipt_body(id: str, receipt: Receipt) -> dict[str, Any]:
    """Return the acknowledgement of feedback on the reply with this id."""
    body = {
        "id": id,
        "object": "feedback",
        "counted": receipt.counted,
        "correct": receipt.correct,
    }
    return body | ({"held": receipt.held} if receipt.held else {})


def unlearned_body(status: Status, server_id: str) -> dict[str, Any]:
    """Return the feedback that is held, retried or set aside."""
    entries = [
        {
            "id": f"chatcmpl-{server_id}-{id}",
            "state": entry.state,
            "reason": entry.reason,
            "created": int(entry.time),
            "question": entry.question,
            "answers": entry.answers,
        }
        for id, entry in status.activity.unlearned.items()
    ]
    return {"object": "list", "data": entries}


def _invalid(message: str, param: str | None) -> RequestError:
    return RequestError(Rejection("invalid_request", message, param))
