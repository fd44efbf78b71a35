"""The model interface. Checking a config imports this module, so it does not import torch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from cluster.training.passes import by_length
from sim.config.schema import ModelConfig
from sim.core.samples import Flaw, Unfinished
from sim.models.ledger import Ledger
from strategies import Answer, Example, Responder
from strategies.sampling import Sampling, Token

T = TypeVar("T")
Result = TypeVar("Result")
Ids = Sequence[int]
CHARACTERS_A_TOKEN = 4


def estimated_tokens(text: str) -> int:
    """Return about how many tokens a text has, for a model whose tokenizer is not known."""
    return ceil(len(text) / CHARACTERS_A_TOKEN)


@dataclass(frozen=True)
class Prompt:
    """What a model reads for one query: token ids for a local model, and messages for any other."""

    ids: tuple[int, ...]
    """The token ids. There are none for a model without a tokenizer."""
    messages: Sequence[Mapping[str, Any]] = ()
    """The conversation in OpenAI's format, in a task whose model writes text."""
    tools: Sequence[Any] | None = None
    shortened: bool = False
    """Whether `ids` leave out a part of the messages, to stay within `model.max_input_tokens`."""

    def __len__(self) -> int:
        """Return how many tokens it takes up in a batch. Without ids, that is an estimate."""
        return len(self.ids) or sum(estimated_tokens(message["content"]) for message in self.messages)


@dataclass(frozen=True)
class Request:
    """A prompt, with the settings for its own reply."""

    prompt: Prompt
    max_tokens: int | None = None
    """The most tokens in the reply. `model.max_answer_tokens` limits it too."""
    stop: tuple[str, ...] = ()
    """Texts that end the reply, and are not a part of it."""
    temperature: float = 0.0
    """0 takes the likeliest token, and any higher value samples."""
    seed: int = 0
    """Sampling depends on this alone, and not on the other requests of the batch."""
    top_p: float = 1.0
    """Sample only among the likeliest tokens that together have this probability."""
    alternatives: int | None = None
    """With a number, the reply comes with its `tokens`, and that many of the likeliest beside each."""

    @classmethod
    def of(cls, prompt: Prompt, sampling: Sampling | None) -> "Request":
        """Return the request for a prompt, as its query's `sampling` wants it."""
        return cls(prompt, **vars(sampling)) if sampling else cls(prompt)

    def __post_init__(self) -> None:
        if not self.temperature >= 0:
            raise ValueError(f"the temperature is {self.temperature}, and must be 0 or more")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise ValueError(f"max_tokens is {self.max_tokens}, and must be 1 or more")
        if "" in self.stop:
            raise ValueError("a stop text is empty")


@dataclass(frozen=True)
class Generation:
    """A reply, as far as it has been written."""

    index: int
    """The position of its request in the batch."""
    text: str
    """All of its text so far."""
    finish_reason: Literal["stop", "length"] | None = None
    """Why it has ended, or None while it goes on."""
    tokens: tuple[Token, ...] = ()
    """Its tokens with their probabilities, once it has ended, if its request asks and the model has them."""


class LanguageModel:
    """A model that answers prompts. It knows nothing of the task, and need not have weights.

    A subclass defines `generate`. The other defaults suit a model that runs elsewhere, and `Pretrained`
    overrides them for a local one. This object travels to every actor, so it holds no weights itself: those
    are in the `module` that `load_to_serve` returns, and that each version has its own copy of.

    Args:
        config: The `model` section of the config.
        revision: A text that changes whenever the model does.

    Example:
        >>> class Echo(LanguageModel):
        ...     def generate(self, module, requests, stream=False, lockstep=False):
        ...         for index, request in enumerate(requests):
        ...             yield Generation(index, request.prompt.messages[-1]["content"], "stop")
        >>> prompt = Prompt((), [{"role": "user", "content": "Hello"}])
        >>> Echo(ModelConfig(name="echo"), revision="1").complete(None, [Request(prompt)])
        ['Hello']
    """

    has_weights: ClassVar[bool] = False
    """Whether it is a `Pretrained`, which can be trained, and whose layers can be read."""
    tokenizer: Any = None
    """Its tokenizer from transformers, if it has one."""
    commit: str | None = None
    """The commit that `model.revision` came to, if the model is from the hub."""
    is_behind_responders = False
    """Whether it was saved with responders, without which it answers otherwise than it did in its run."""
    reuses: Literal["nothing", "features", "answers"] = "nothing"
    """What it may take from f_0's earlier passes over a text. Its answers too, in a run that never learns."""
    seconds_saved = 0.0
    """How long the passes took that it has reused. They count towards a reply's latency."""

    def __init__(self, config: ModelConfig, revision: str) -> None:
        self.config = config
        self.revision = revision

    # Answering

    def generate(
        self, module: Any, requests: Sequence[Request], stream: bool = False, lockstep: bool = False
    ) -> Iterator[Generation]:
        """Answer a batch of requests, and yield each reply as soon as it ends.

        Args:
            module: The weights to answer with, from `load_to_serve`.
            requests: The prompts, each with its own limits and sampling.
            stream: Also yield each unfinished reply after each of its tokens.
            lockstep: Make as many forward passes as all other ranks do, which ZeRO stage 3 needs.
        """
        raise NotImplementedError("a model must define generate")

    def complete(self, module: Any, requests: Sequence[Request], lockstep: bool = False) -> list[str]:
        """Return the whole reply to each request. One that its limit has cut off is `Unfinished`."""
        return [answer.text for answer in self.answer(module, requests, lockstep)]

    def answer(self, module: Any, requests: Sequence[Request], lockstep: bool = False) -> list[Answer]:
        """Do as `complete`, and keep each reply's `tokens`."""
        answers = {}
        with self.inferring(module):
            for reply in self.generate(module, requests, lockstep=lockstep):
                text = Unfinished(reply.text) if reply.finish_reason == "length" else reply.text
                answers[reply.index] = Answer(text, tokens=reply.tokens)
        return [answers[index] for index in range(len(requests))]

    def decoder(self, module: Any, batch_tokens: int) -> Any:
        """Return a `Decoder`, which requests join between tokens, or None if it answers whole batches."""
        return None

    def abstention_margins(
        self, module: Any, prompts: Sequence[Prompt], abstains: Callable[[str], bool]
    ) -> list[Answer]:
        """Answer each prompt, with the margin log p(abstention) − log p(the best other answer) if known."""
        return [Answer(text) for text in self.complete(module, [Request(prompt) for prompt in prompts])]

    def in_batches(
        self,
        rows: Sequence[T],
        length: Callable[[T], int],
        tokens: int,
        compute: Callable[[list[T]], list[Result]],
        module: Any,
    ) -> list[Result]:
        """Return a result for each row, in their order, computed in batches of like length."""
        results: dict[int, Result] = {}
        # Where padding costs little, large batches share their steps of decoding.
        padding = self.most_padding("cpu" if module is None else str(module.device)) or tokens
        for batch in by_length([length(row) for row in rows], tokens, None, padding):
            results.update(zip(batch, compute([rows[index] for index in batch]), strict=True))
        return [results[index] for index in range(len(rows))]

    # Text and tokens

    def escape(self, text: str) -> str:
        """Return a user's text in a form in which nothing is read as a special token."""
        return text

    def chat_prompt(
        self, messages: list[dict[str, Any]], tools: list[Any] | None = None, limit: int | None = None
    ) -> Prompt:
        """Return the prompt of a conversation. A local model shortens it to fit.

        Args:
            messages: The turns in OpenAI's format, already escaped.
            tools: The definitions of the tools that it offers.
            limit: The most tokens, or None for `model.max_input_tokens`. The model's positions limit it too.
        """
        return Prompt((), messages, tools)

    def prompt_ids(self, prompt: str) -> tuple[int, ...]:
        """Return the token ids of a question's prompt, with whatever the model needs around it."""
        return ()

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        """Return the training target for an answer: its token ids with the one that ends it, or a label."""
        return ()

    def untrainable_reason(self, answer: str, score: Callable[[str, list[str]], float]) -> Flaw | None:
        """Return why the model cannot write `answer`, if so. `score` compares its spelling with `answer`."""
        return None

    def can_say(self, answer: str) -> bool:
        """Tell whether `answer` fits in `model.max_answer_tokens`."""
        return len(self.answer_ids(answer)) <= self.config.max_answer_tokens

    def clipped(self, answer: str, tokens: int | None) -> tuple[str, int]:
        """Return as much of an answer as fits in `tokens`, and the tokens in that. A label counts as one."""
        return answer, 1

    def length(self, row: Example) -> int:
        """Return how many tokens `row` takes up in a forward pass."""
        return len(row.inputs)

    # What a version holds beside its weights

    def register_labels(self, module: Any, rows: Sequence[Example]) -> Sequence[Example]:
        """Make the labels of `rows` known to `module`, and return the rows as it trains on them."""
        return rows

    def state(self, module: Any) -> Any:
        """Return what `register_labels` has changed in `module`, as lists and texts, or None."""
        return None

    def load_state(self, module: Any, state: Any) -> None:
        """Give `module` what `state` returned."""

    def save_with(self, responder: Responder, folder: Path) -> bool:
        """Save f_0 and a responder as one model that needs no evolvesim. Return False if that cannot be."""
        return False

    # Where and how it runs

    def use_ledger(self, ledger: Ledger) -> None:
        """Count and cache its requests in this ledger from now on, if it runs elsewhere."""

    def share(self) -> None:
        """Let every node of the running cluster reach the model. Call this before it is sent to an actor."""

    def load_to_serve(self, device: str, adapted: bool = True, beside: Iterable[tuple[str, Any]] = ()) -> Any:
        """Return f_0 as a torch module on `device`, or None if the model has no weights here."""
        return None

    def inferring(self, module: Any) -> AbstractContextManager[object]:
        """Return a block in which `module` computes in `model.precision`, and without gradients."""
        return nullcontext()

    def precision(self, device: str) -> str:
        """Return what `model.precision` comes to on `device`: `fp32` or `bf16`."""
        return "fp32"

    def most_padding(self, device: str) -> int | None:
        """Return the tokens of padding beyond which another pass is cheaper, or None if rows need none."""
        return None
