"""A model behind an OpenAI-compatible server, which is asked through OpenAI's own client."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any

from cluster.errors import TrainingError
from sim.config.schema import ModelConfig
from sim.core.errors import without_credentials
from sim.core.hashing import digest
from sim.core.indentation import trimmed
from sim.core.wording import printable
from sim.models.base import (
    CHARACTERS_A_TOKEN,
    Generation,
    LanguageModel,
    Request,
    Result,
    T,
    estimated_tokens,
)
from sim.models.conversations import without_tools
from sim.models.ledger import Ledger

if TYPE_CHECKING:
    from openai import OpenAI

KEY = "OPENAI_API_KEY"
NO_KEY = "none"
"""What is sent if no key is set. The client demands one, and a local server ignores it."""
LARGEST_SEED = 2**31


class Endpoint(LanguageModel):
    """The model `model.name` of the server at `model.endpoint`. It has no weights and no tokenizer here.

    Args:
        config: The `model` section of the config.
        key_names: The environment variables that may hold its key, of which the first that is set counts.
    """

    def __init__(self, config: ModelConfig, key_names: Sequence[str] = (KEY,)) -> None:
        super().__init__(config, revision=digest(config.name, config.revision))
        self._key_names = key_names
        self._ledger = Ledger()
        self._refused: set[str] = set()
        """The options that the server has said it does not take, as OpenAI's reasoning models do."""

    def use_ledger(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def generate(
        self, module: Any, requests: Sequence[Request], stream: bool = False, lockstep: bool = False
    ) -> Iterator[Generation]:
        bodies = [self._body(request) for request in requests]
        distinct = {digest(self.config.endpoint, body): body for body in bodies}
        threads = ThreadPoolExecutor(self._ledger.rules.at_once, "endpoint")
        try:
            replies = dict(zip(distinct, threads.map(self._reply, distinct, distinct.values()), strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
        for index, body in enumerate(bodies):
            text, reason = replies[digest(self.config.endpoint, body)]
            yield Generation(index, text, "length" if reason == "length" else "stop")

    def in_batches(
        self,
        rows: Sequence[T],
        length: Callable[[T], int],
        tokens: int,
        compute: Callable[[list[T]], list[Result]],
        module: Any,
    ) -> list[Result]:
        """Make one batch of all rows, so that no request waits for the end of another batch."""
        return compute(list(rows)) if rows else []

    def can_say(self, answer: str) -> bool:
        return estimated_tokens(answer) <= self.config.max_answer_tokens

    def clipped(self, answer: str, tokens: int | None) -> tuple[str, int]:
        kept = answer if tokens is None else answer[: tokens * CHARACTERS_A_TOKEN]
        return kept, estimated_tokens(kept)

    def _body(self, request: Request) -> dict[str, Any]:
        limit = self.config.max_answer_tokens
        body = {
            "model": self.config.name,
            "messages": without_tools([dict(message) for message in request.prompt.messages]),
            "max_tokens": min(limit, request.max_tokens or limit),
            "temperature": request.temperature,
        }
        if request.temperature:
            body["seed"] = request.seed % LARGEST_SEED
        if request.stop:
            body["stop"] = list(request.stop)
        return body

    def _reply(self, key: str, body: Mapping[str, Any]) -> tuple[str, str]:
        """Return the text of a request's reply and why it ended, from the ledger if that has them."""
        if stored := self._ledger.reply_to(key):
            return stored
        self._ledger.count_request()
        return self._ledger.add_reply(key, self._send(body))

    def _send(self, body: Mapping[str, Any]) -> tuple[str, str]:
        import openai

        key = next(filter(None, map(os.environ.get, self._key_names)), NO_KEY).strip()
        rules, sent = self._ledger.rules, dict(body)
        if "max_tokens" in self._refused:
            sent["max_completion_tokens"] = sent.pop("max_tokens")
        if "temperature" in self._refused:
            del sent["temperature"]
        try:
            client = _client(str(self.config.endpoint), key, rules.timeout, rules.retries)
            completion = client.chat.completions.create(**sent)
        except openai.OpenAIError as error:
            option = getattr(error, "param", None)
            is_unsupported = str(getattr(error, "code", "")).startswith("unsupported")
            if is_unsupported and option in ("max_tokens", "temperature") and option in sent:
                self._refused.add(option)
                return self._send(body)
            cause = str(error) if key == NO_KEY else str(error).replace(key, "***")
            if isinstance(error, openai.AuthenticationError):
                cause += f". The key is read from {self._key_names[0]}"
            # Without its cause, which may quote the key.
            raise self._failure(cause, body) from None
        choices = getattr(completion, "choices", None)
        if not (choices and choices[0].message):
            raise self._failure("its reply is no chat completion. Does the URL lack its /v1?", body)
        message = choices[0].message
        if not message.content and choices[0].finish_reason == "length":
            raise self._failure("it spent all of its tokens before it wrote a word. Allow it more", body)
        return trimmed(message.content or message.refusal or ""), choices[0].finish_reason

    def _failure(self, cause: str, body: Mapping[str, Any]) -> TrainingError:
        asked = body["messages"][-1]["content"]
        message = f"{self.config.endpoint} did not answer {asked!r:.60} with {self.config.name}: {cause:.400}"
        return TrainingError(printable(without_credentials(message.rstrip("."))))


@cache
def _client(url: str, key: str, timeout: float, retries: int) -> "OpenAI":
    from openai import OpenAI

    return OpenAI(base_url=url, api_key=key, timeout=timeout, max_retries=retries)
