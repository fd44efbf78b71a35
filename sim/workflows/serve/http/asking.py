"""What OpenAI's three protocols for asking a model have in common."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sim.data.logs.chats import as_query, messages_in
from sim.data.rows import check_texts
from sim.runtime.requests import Completion, QueryRequest, Rejection
from sim.workflows.serve.http.protocol import RequestError, User, invalid
from strategies import Query
from strategies.sampling import Sampling, Token

MOST_MESSAGES, MOST_ALTERNATIVES = 2048, 20
LEAST_LOGPROB = -9999.0
"""What OpenAI sends for a token that is all but impossible. JSON has no minus infinity."""
Stop = str | Annotated[list[str], Field(max_length=16)] | None
WITHOUT_EFFECT = (
    *("metadata", "service_tier", "prompt_cache_key", "prompt_cache_retention", "prediction", "truncation"),
    *("tools", "functions", "parallel_tool_calls", "max_tool_calls"),
    *("reasoning", "reasoning_effort", "verbosity"),
)
"""The options that hold whatever their value. A model that is offered tools may always answer without one."""
HONOURED: dict[str, tuple[list[Any], str]] = {
    **dict.fromkeys(("n", "best_of"), ([1], "a request has one reply, so that feedback can name it")),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), ([0], "decoding is that of the simulation")),
    "logit_bias": ([{}], "decoding is that of the simulation"),
    **dict.fromkeys(("tool_choice", "function_call"), (["auto", "none"], "the server calls no tools")),
    "response_format": ([{"type": "text"}], "answers are plain text"),
    "text": ([{"format": {"type": "text"}}, {}], "answers are plain text"),
    "modalities": ([["text"]], "answers are plain text"),
    "store": ([True], "every query is logged, for its feedback"),
    "echo": ([False], "a reply does not hold its prompt"),
    "background": ([False], "a reply comes in the response to its request"),
    **dict.fromkeys(
        ("previous_response_id", "conversation"), ([], "each request must hold all earlier turns")
    ),
}
"""For each option that holds only with some values: those, and why no other does."""


@dataclass(frozen=True)
class Envelope:
    """What every part of one reply says of it."""

    id: str
    model: str
    version: int
    created: int = field(default_factory=lambda: int(time.time()))


class StreamOptions(BaseModel, strict=True):
    """The `stream_options` of a request."""

    include_usage: bool | None = None


class Asking(BaseModel, ABC, extra="allow", strict=True, allow_inf_nan=False):
    """The body of a request for a reply. Any `model` names the one that is served."""

    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    user: User | None = None
    safety_identifier: User | None = None

    @abstractmethod
    def request(self) -> QueryRequest:
        """Return what it asks, or raise an error that names what cannot be done."""

    @abstractmethod
    def body(self, envelope: Envelope, completion: Completion) -> dict[str, Any]:
        """Return a whole reply."""

    def opening(self, envelope: Envelope) -> Iterator[str]:
        """Yield the server-sent events with which a stream begins."""
        return iter(())

    @abstractmethod
    def delta(self, envelope: Envelope, text: str) -> str:
        """Return the event that adds this text to a stream."""

    @abstractmethod
    def closing(self, envelope: Envelope, completion: Completion) -> Iterator[str]:
        """Yield the events with which a stream ends."""

    def failure(self, error: RequestError) -> str:
        """Return the event that breaks a stream off."""
        return event(error.body())

    def _request(
        self, field: str, turns: list[Any], max_tokens: int | None, stop: Stop, alternatives: int | None
    ) -> QueryRequest:
        """Return the request for these turns, which the body has under the name `field`."""
        self._check_options()
        try:
            messages = messages_in(turns)
            query = Query(*as_query(messages, None))
            check_texts(*query.asked.values())
            if not query.question:
                raise ValueError("the user's last turn is empty")
            if messages[-1]["role"] == "assistant":
                raise ValueError("the last turn is the assistant's, and a reply cannot be continued")
        except (ValueError, RecursionError) as error:
            raise invalid(f"'{field}' cannot be used: {error}.", field) from error
        sampling = Sampling(alternatives=alternatives or 0)
        if self.temperature:
            seed = secrets.randbits(31) if self.seed is None else self.seed
            sampling = Sampling(
                self.temperature, 1.0 if self.top_p is None else self.top_p, seed, alternatives or 0
            )
        return QueryRequest(
            query,
            max_tokens=max_tokens,
            stop=tuple(filter(None, [stop] if isinstance(stop, str) else stop or [])),
            sampling=sampling,
            user=self.user or self.safety_identifier or None,
            alias=f"s{secrets.token_hex(8)}" if self.stream else None,
        )

    def _check_options(self) -> None:
        for name, value in (self.model_extra or {}).items():
            values, reason = HONOURED.get(name, ([], "the server has no such option"))
            if not (value is None or name in WITHOUT_EFFECT or value in values):
                remedy = f", or set it to {json.dumps(values[0])}" if values else ""
                message = f"'{name:.80}' cannot be honoured: {reason}. Leave it out{remedy}."
                raise RequestError(Rejection("unsupported_parameter", message, name[:80]))


def event(data: dict[str, Any]) -> str:
    """Return a server-sent event, which is named after the `type` of its data if that has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def added_text(sent: str, text: str) -> str:
    """Return what a reply has beyond what was sent of it. Its first line's indentation can come late."""
    sent, text = sent.lstrip(), text.lstrip() if sent else text
    return text[len(sent) :] if text.startswith(sent) else ""


def shown_tokens(completion: Completion) -> list[Token]:
    """Return a reply's tokens, without the one that only ends it."""
    tokens = completion.tokens
    return list(tokens[:-1] if tokens and not tokens[-1].text else tokens)


def logprob_entries(tokens: Sequence[Token]) -> list[dict[str, Any]]:
    """Return tokens as chats and responses list them."""

    def entry(text: str, logprob: float) -> dict[str, Any]:
        return {"token": text, "logprob": max(logprob, LEAST_LOGPROB), "bytes": list(text.encode())}

    return [
        entry(token.text, token.logprob) | {"top_logprobs": [entry(*other) for other in token.alternatives]}
        for token in tokens
    ]
