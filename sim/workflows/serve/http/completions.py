"""OpenAI's protocols for chat completions, and for completions of a plain prompt."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import accumulate
from typing import Annotated, Any, ClassVar

from pydantic import Field

from sim.runtime.requests import Completion, QueryRequest
from sim.workflows.serve.http.asking import (
    LEAST_LOGPROB,
    MOST_ALTERNATIVES,
    MOST_MESSAGES,
    Asking,
    Envelope,
    Stop,
    event,
    logprob_entries,
    shown_tokens,
)


class WithChoices(Asking):
    """A request whose reply is a list of one choice."""

    objects: ClassVar[tuple[str, str]]
    """The `object` of a whole reply, and of a chunk of a stream."""

    max_tokens: int | None = Field(None, ge=1)
    stop: Stop = None

    @abstractmethod
    def _content(self, text: str, is_chunk: bool) -> dict[str, Any]:
        """Return the fields of a choice that hold its text."""

    @abstractmethod
    def _logprobs(self, completion: Completion) -> dict[str, Any] | None:
        """Return a choice's `logprobs`, if they were asked for and the reply has any."""

    def body(self, envelope: Envelope, completion: Completion) -> dict[str, Any]:
        choice = self._content(completion.text, is_chunk=False) | self._ending(completion)
        whole = {"shortened": completion.shortened, "usage": _usage(completion)}
        return _head(envelope, self.objects[0]) | {"choices": [{"index": 0, **choice}], **whole}

    def delta(self, envelope: Envelope, text: str) -> str:
        return self._chunk(envelope, self._content(text, is_chunk=True))

    def closing(self, envelope: Envelope, completion: Completion) -> Iterator[str]:
        ending = self._content("", is_chunk=True) | self._ending(completion)
        yield self._chunk(envelope, ending, shortened=completion.shortened)
        if self._has_usage:
            yield event(_head(envelope, self.objects[1]) | {"choices": [], "usage": _usage(completion)})
        yield "data: [DONE]\n\n"

    @property
    def _has_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def _ending(self, completion: Completion) -> dict[str, Any]:
        return {
            "logprobs": self._logprobs(completion),
            "finish_reason": "length" if completion.is_cut else "stop",
        }

    def _chunk(self, envelope: Envelope, choice: dict[str, Any], **more: Any) -> str:
        choices = [{"index": 0, "logprobs": None, "finish_reason": None} | choice]
        usage = {"usage": None} if self._has_usage else {}
        return event(_head(envelope, self.objects[1]) | {"choices": choices, **usage, **more})


class Chat(WithChoices):
    """The body of a request for a chat completion."""

    objects = "chat.completion", "chat.completion.chunk"

    messages: list[Any] = Field(max_length=MOST_MESSAGES)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MOST_ALTERNATIVES)

    def request(self) -> QueryRequest:
        limit = min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
        return self._request(
            "messages", self.messages, limit, self.stop, self.top_logprobs if self.logprobs else None
        )

    def opening(self, envelope: Envelope) -> Iterator[str]:
        yield self._chunk(envelope, {"delta": {"role": "assistant", "content": ""}})

    def _content(self, text: str, is_chunk: bool) -> dict[str, Any]:
        if is_chunk:
            return {"delta": {"content": text} if text else {}}
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _logprobs(self, completion: Completion) -> dict[str, Any] | None:
        if not (self.logprobs and completion.tokens):
            return None
        return {"content": logprob_entries(shown_tokens(completion)), "refusal": None}


class Prompted(WithChoices):
    """The body of a request to complete a prompt, which is read as the only turn of a chat."""

    objects = "text_completion", "text_completion"

    prompt: str | Annotated[list[str], Field(min_length=1, max_length=1)]
    logprobs: int | None = Field(None, ge=0, le=MOST_ALTERNATIVES)

    def request(self) -> QueryRequest:
        turn = {"role": "user", "content": "".join(self.prompt)}
        return self._request("prompt", [turn], self.max_tokens, self.stop, self.logprobs)

    def _content(self, text: str, is_chunk: bool) -> dict[str, Any]:
        return {"text": text}

    def _logprobs(self, completion: Completion) -> dict[str, Any] | None:
        if self.logprobs is None or not completion.tokens:
            return None
        tokens = shown_tokens(completion)
        return {
            "tokens": [token.text for token in tokens],
            "token_logprobs": [max(token.logprob, LEAST_LOGPROB) for token in tokens],
            "top_logprobs": [
                {text: max(logprob, LEAST_LOGPROB) for text, logprob in token.alternatives}
                for token in tokens
            ],
            "text_offset": list(accumulate((len(token.text) for token in tokens), initial=0))[:-1],
        }


def _head(envelope: Envelope, kind: str) -> dict[str, Any]:
    return {
        "id": envelope.id,
        "object": kind,
        "created": envelope.created,
        "model": envelope.model,
        "system_fingerprint": str(envelope.version),
    }


def _usage(completion: Completion) -> dict[str, int]:
    return {
        "prompt_tokens": completion.prompt_tokens,
        "completion_tokens": completion.completion_tokens,
        "total_tokens": completion.prompt_tokens + completion.completion_tokens,
    }
