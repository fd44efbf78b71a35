"""A model behind an OpenAI-compatible server, which is asked through OpenAI's own client."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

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
from sim.models.ledger import REFUSED, Ledger, Reply

if TYPE_CHECKING:
    from openai import OpenAI

KEY = "OPENAI_API_KEY"
NO_KEY = "none"
"""What is sent if no key is set. The client demands one, and a local server ignores it."""
LARGEST_SEED = 2**31
FEW_REFUSED, MOST_REFUSED = 3, 0.1
"""With more refused requests than this count and this share, the cause is in the settings, and no query."""


class Endpoint(LanguageModel):
    """The model `model.name` of the server at `model.endpoint`. It has no weights and no tokenizer here.

    Args:
        config: The `model` section of the config.
        key_name: The environment variable that holds its key. `OPENAI_API_KEY` stands in, unless that is
            another server's.
    """

    def __init__(self, config: ModelConfig, key_name: str = KEY) -> None:
        super().__init__(config, revision=digest(config.name, config.revision))
        self._key_name = key_name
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
        refusals = {key: reply for key, reply in replies.items() if isinstance(reply, TrainingError)}
        if refusals:
            ended = self._ledger.finish_reasons()
            answered = ended.total() - ended[REFUSED]
            if not answered or ended[REFUSED] + len(refusals) > FEW_REFUSED + MOST_REFUSED * answered:
                raise next(iter(refusals.values()))
        for index, body in enumerate(bodies):
            key = digest(self.config.endpoint, body)
            reply = replies[key]
            text, reason = (
                reply if isinstance(reply, Reply) else self._ledger.add_reply(key, Reply("", REFUSED))
            )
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
        if request.temperature and request.top_p < 1:
            body["top_p"] = request.top_p
        if request.stop:
            body["stop"] = list(request.stop)
        return body

    def _reply(self, key: str, body: Mapping[str, Any]) -> Reply | TrainingError:
        """Return a request's reply, from the ledger if that has it, or why the server refuses it."""
        if stored := self._ledger.reply_to(key):
            return stored
        self._ledger.count_request()
        reply = self._send(body)
        return self._ledger.add_reply(key, reply) if isinstance(reply, Reply) else reply

    def _key(self) -> str:
        owner = self._ledger.key_owner or self.config.endpoint
        is_owner = urlsplit(str(owner))[:2] == urlsplit(str(self.config.endpoint))[:2]
        names = [self._key_name, KEY] if is_owner else [self._key_name]
        return next(filter(None, map(os.environ.get, names)), NO_KEY).strip()

    def _send(self, body: Mapping[str, Any]) -> Reply | TrainingError:
        import openai

        key, rules, sent = self._key(), self._ledger.rules, dict(body)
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
                cause += f". The key is read from {self._key_name}"
            if getattr(error, "status_code", None) in (400, 413, 422):
                return self._failure(cause, body)
            raise self._failure(cause, body) from None  # Its cause may quote the key.
        choices = getattr(completion, "choices", None)
        if not (choices and choices[0].message):
            raise self._failure("its reply is no chat completion. Does the URL lack its /v1?", body)
        message = choices[0].message
        if not message.content and choices[0].finish_reason == "length":
            return self._failure(
                "it spent all of its tokens before it wrote a word. Raise max_answer_tokens", body
            )
        return Reply(trimmed(message.content or message.refusal or ""), choices[0].finish_reason or "stop")

    def _failure(self, cause: str, body: Mapping[str, Any]) -> TrainingError:
        asked = body["messages"][-1]["content"]
        message = f"{self.config.endpoint} did not answer {asked!r:.60} with {self.config.name}: {cause:.400}"
        message = printable(without_credentials(message.rstrip(".")))
        if self._ledger.keeps_replies:
            return TrainingError(message)
        logging.getLogger(__name__).error(message)  # A server's clients must not read what the provider says.
        return TrainingError("the model's endpoint did not answer, and the server's run.log says why")


@cache
def _client(url: str, key: str, timeout: float, retries: int) -> "OpenAI":
    from openai import OpenAI

    return OpenAI(base_url=url, api_key=key, timeout=timeout, max_retries=retries)
