"""OpenAI's protocol for responses."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from sim.runtime.requests import Completion, QueryRequest
from sim.workflows.serve.http.asking import (
    MOST_ALTERNATIVES,
    MOST_MESSAGES,
    Asking,
    Envelope,
    event,
    logprob_entries,
    shown_tokens,
)
from sim.workflows.serve.http.protocol import RequestError

WITH_LOGPROBS = "message.output_text.logprobs"


class Responding(Asking):
    """The body of a request for a response."""

    input: str | Annotated[list[Any], Field(max_length=MOST_MESSAGES)]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    include: list[str] | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MOST_ALTERNATIVES)
    _events: Iterator[int] = PrivateAttr(default_factory=count)

    def request(self) -> QueryRequest:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        turns = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        return self._request("input", [*system, *turns], self.max_output_tokens, None, self.top_logprobs)

    def body(self, envelope: Envelope, completion: Completion) -> dict[str, Any]:
        status = "incomplete" if completion.is_cut else "completed"
        return self._response(envelope, status) | {
            "output": [_message(envelope, status, [self._part(completion)])],
            "incomplete_details": {"reason": "max_output_tokens"} if completion.is_cut else None,
            "shortened": completion.shortened,
            "usage": {
                "input_tokens": completion.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": completion.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": completion.prompt_tokens + completion.completion_tokens,
            },
        }

    def opening(self, envelope: Envelope) -> Iterator[str]:
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=self._response(envelope, "in_progress"))
        yield self._event("output_item.added", output_index=0, item=_message(envelope, "in_progress", []))
        yield self._event("content_part.added", **_place(envelope), part=self._part(None))

    def delta(self, envelope: Envelope, text: str) -> str:
        return self._event("output_text.delta", **_place(envelope), delta=text, logprobs=[])

    def closing(self, envelope: Envelope, completion: Completion) -> Iterator[str]:
        response, part = self.body(envelope, completion), self._part(completion)
        yield self._event(
            "output_text.done", **_place(envelope), text=part["text"], logprobs=part["logprobs"]
        )
        yield self._event("content_part.done", **_place(envelope), part=part)
        yield self._event("output_item.done", output_index=0, item=response["output"][0])
        yield self._event(response["status"], response=response)

    def failure(self, error: RequestError) -> str:
        return event(
            {**error.body(), **vars(error.rejection), "type": "error", "sequence_number": next(self._events)}
        )

    def _event(self, kind: str, **fields: Any) -> str:
        return event({"type": f"response.{kind}", "sequence_number": next(self._events), **fields})

    def _part(self, completion: Completion | None) -> dict[str, Any]:
        tokens = shown_tokens(completion) if completion and WITH_LOGPROBS in (self.include or ()) else []
        text = completion.text if completion else ""
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprob_entries(tokens)}

    def _response(self, envelope: Envelope, status: str) -> dict[str, Any]:
        return {
            "id": envelope.id,
            "object": "response",
            "created_at": envelope.created,
            "model": envelope.model,
            "system_fingerprint": str(envelope.version),
            "status": status,
            "error": None,
            "output": [],
            "instructions": self.instructions,
            "temperature": self.temperature or 0.0,
            "top_p": self.top_p,
            "metadata": {},
            "tools": [],
            "tool_choice": "none",
            "parallel_tool_calls": False,
            "text": {"format": {"type": "text"}},
        }


def _message(envelope: Envelope, status: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "id": _item_id(envelope),
        "type": "message",
        "role": "assistant",
        "status": status,
        "content": parts,
    }


def _place(envelope: Envelope) -> dict[str, Any]:
    return {"item_id": _item_id(envelope), "output_index": 0, "content_index": 0}


def _item_id(envelope: Envelope) -> str:
    return f"msg_{envelope.id}"
