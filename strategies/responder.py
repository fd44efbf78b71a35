"""Responders, with which a strategy changes answers without changing weights."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from strategies.encodings import Encodings
from strategies.sampling import Sampling, Token

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor, nn

Edit = Callable[["Tensor", "Tensor"], tuple["Tensor", "Tensor"]]
"""A function from a layer's inputs and outputs, a row a prompt, to new outputs and which of them apply."""


@dataclass(frozen=True)
class Shot:
    """An earlier query that a responder shows the model before the present one.

    Args:
        question: What was asked.
        context: The text that it was asked about, if any.
        answer: The reply to show as an example, or None to show only the comment.
        comment: What a user wrote about a reply to it. The model gets it as a quotation.
    """

    question: str
    context: str = ""
    answer: str | None = None
    comment: str = ""


@dataclass(frozen=True)
class Query:
    """What a user asks. It holds no label.

    Args:
        question: The input, in any task. In a conversation, it is the user's last turn.
        context: A text to answer from. In a conversation, it is a transcript of the other turns.
        chat: A conversation of several turns as JSON, which keeps it hashable. `messages` gives the turns.
        uncut: If the task has cut it to fit the model, a hash that stands for the whole of what was cut.
        shots: Examples that a responder has added. A task whose model writes text puts them in the prompt.
        sampling: How a server's client wants the reply chosen. With None, it is the likeliest one.

    Example:
        >>> Query("Capital of Peru?").messages
        [{'role': 'user', 'content': 'Capital of Peru?'}]
    """

    question: str
    context: str = ""
    chat: str = ""
    uncut: str = field(default="", repr=False)  # Stored fingerprints hash a query's `repr`.
    shots: tuple[Shot, ...] = field(default=(), repr=False)
    sampling: Sampling | None = field(default=None, repr=False)

    @property
    def asked(self) -> dict[str, Any]:
        """What the user sent, by the names of the fields. Samples and examples have the same."""
        return {"question": self.question, "context": self.context, "chat": self.chat, "uncut": self.uncut}

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A new list of its turns in OpenAI's format. Without a `chat`, `question` is the only turn."""
        return (
            json.loads(self.chat)["messages"] if self.chat else [{"role": "user", "content": self.question}]
        )

    @property
    def tools(self) -> list[Any] | None:
        """The definitions of the tools that its conversation offers, if there are any."""
        return json.loads(self.chat).get("tools") if self.chat else None


@dataclass(frozen=True)
class Answer:
    """What a version gives back for a query.

    Args:
        text: The reply.
        margin: How near the model came to abstaining, if that was asked for. It is above 0 for an abstention.
        other: With a margin, the best answer that is not the abstention.
        loss: −log p of the text that the query offers, in a task whose queries offer one.
        added_tokens: How many tokens the query's shots added to its prompt.
        tokens: For a query with `sampling`, its tokens or its label with their probabilities, if it has any.
    """

    text: str
    margin: float | None = None
    other: str = ""
    loss: float | None = None
    added_tokens: int = 0
    tokens: tuple[Token, ...] = ()


class ServedModel(Protocol):
    """All that lies beneath a responder: the version's weights, and the responders before it."""

    @property
    def module(self) -> nn.Module:
        """The torch module with the version's weights. A hook on it must be gone when `respond` returns."""

    @property
    def abstention(self) -> str:
        """The text with which a model declines to answer."""

    @property
    def needs_margins(self) -> bool:
        """Whether the caller wants each answer's `margin` and `other`."""

    def answer(self, queries: Sequence[Query], margins: bool = True) -> list[Answer]:
        """Answer each query.

        Args:
            queries: Any queries, whether or not the responder was given them.
            margins: If false, none are computed even if the caller wants them.
        """

    def drafts(self, queries: Sequence[Query], probe: str | None = None) -> list[tuple[str, Tensor]]:
        """Return f_0's answer to each query, with the features that `Learner.drafts` gives."""

    def encodings(self, queries: Sequence[Query]) -> Encodings:
        """Return what `Learner.encodings` does."""

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        """Return what `Learner.embeddings` does."""

    def encoder_reads(self, text: str, encoder: str) -> bool:
        """Return what `Learner.encoder_reads` does."""

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        """Return what `Learner.entailment` does."""

    def prompt_tokens(self, query: Query) -> int:
        """Return the length of a query's prompt, with its shots. Without a tokenizer, it is an estimate."""

    def reads_whole(self, query: Query) -> bool:
        """Tell whether all of a query reaches the model. If not, others may have the same token ids."""

    def editing(self, depth: float, edit: Edit) -> AbstractContextManager[None]:
        """Return a block in which `edit` may replace the output of the layer of `Learner.layer_states`.

        It gets the layer's states at each prompt's last token, and its values go to all of the prompt.
        The prompts may come in several calls, and in any order.

        Args:
            depth: The share of the blocks after which that layer lies, from 0 to 1.
            edit: A function from the layer's inputs and outputs to new outputs, and which of those apply.
        """

    def abstains(self, text: str) -> bool:
        """Tell whether `text` is the abstention, however it is spelt."""


class Responder:
    """A part of a version that changes its answers without changing its weights.

    It can answer a query itself, change the query that the model gets, edit a layer, or change the model's
    answer. A query that it has made longer is truncated and batched afterwards.

    Example:
        >>> from dataclasses import replace
        >>> class Reminder(Responder):
        ...     def respond(self, queries, model):
        ...         hinted = [replace(query, question=f"Be brief. {query.question}") for query in queries]
        ...         return model.answer(hinted)
    """

    hides_weights: ClassVar[bool] = False
    """Whether it answers every query itself, so that training the weights beneath it would be in vain."""
    passes_answers_on: ClassVar[bool] = False
    """Whether it returns the model's answer as it is whenever it asks for one, so that it can be streamed."""

    @property
    def needs_base_model(self) -> bool:
        """Whether it asks for `drafts` or `encodings`, so that f_0 is served beside the new weights."""
        return False

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        """Answer a batch of queries, asking `model` about as many of them as is useful.

        A server may call it more than once for a query, so it must have no side effects.

        Args:
            queries: The batch. The result has one answer for each, in this order.
            model: The version's weights, under the responders that come before this one.
        """
        raise NotImplementedError("a responder must define respond")

    def without(self, query: Query) -> Self:
        """Return a responder that holds no entry for this query, or this one if it has none.

        Args:
            query: The query that is to be forgotten.
        """
        return self

    def state(self) -> dict[str, Any]:
        """Return what is saved of it, by default every attribute. The values are as in `Strategy.state`."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Make a responder from what `state` returned.

        Args:
            state: That dict, as it was loaded.
        """
        responder = cls.__new__(cls)
        vars(responder).update(state)
        return responder
