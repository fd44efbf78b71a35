"""Responders, with which a strategy changes answers without changing weights."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor, nn

Edit = Callable[["Tensor", "Tensor"], tuple["Tensor", "Tensor"]]
"""A function from a layer's inputs and outputs, a row a prompt, to new outputs and which of them apply."""


@dataclass(frozen=True)
class Query:
    """What a user asks. It holds no label."""

    question: str
    """The input, in any task."""
    context: str = ""
    chat: str = ""
    """A conversation of several turns, as JSON. `question` is then its last user turn, `context` the rest."""
    uncut: str = field(default="", repr=False)  # Stored fingerprints hash a query's `repr`.
    """If the task has cut it to fit the model, a hash that stands for the whole of what was cut."""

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
    """What a version gives back for a query."""

    text: str
    margin: float | None = None
    """How near the model came to abstaining, if that was asked for. It is above 0 for an abstention."""
    other: str = ""
    """With a margin, the best answer that is not the abstention."""
    loss: float | None = None
    """−log p of the text that the query offers, in a task whose queries offer one."""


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
        """Answer each query. Without `margins`, none are computed even if the caller wants them."""

    def drafts(self, queries: Sequence[Query], probe: str | None = None) -> list[tuple[str, Tensor]]:
        """Return f_0's answer to each query, with the features that `Learner.drafts` gives."""

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        """Return what `Learner.embeddings` does."""

    def encoder_reads(self, text: str, encoder: str) -> bool:
        """Return what `Learner.encoder_reads` does."""

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        """Return what `Learner.entailment` does."""

    def reads_whole(self, query: Query) -> bool:
        """Tell whether all of a query reaches the model. If not, others may have the same token ids."""

    def editing(self, depth: float, edit: Edit) -> AbstractContextManager[None]:
        """Return a block in which `edit` may replace the output of the layer of `Learner.layer_states`.

        It gets the layer's states at each prompt's last token, and its values go to all of the prompt.
        The prompts may come in several calls, and in any order.
        """

    def abstains(self, text: str) -> bool:
        """Tell whether `text` is the abstention, however it is spelt."""


class Responder:
    """A part of a version that answers before, inside or after the model."""

    @property
    def needs_base_model(self) -> bool:
        """Whether it calls `model.drafts`, so that f_0 is served and exported beside the new weights."""
        return False

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        """Answer a batch of queries, asking `model` about as many of them as is useful."""
        raise NotImplementedError("a responder must define respond")

    def without(self, query: Query) -> Self:
        """Return a responder that holds no entry for this query, or this one if it has none."""
        return self

    def state(self) -> dict[str, Any]:
        """Return what is saved of it, by default every attribute. The values are as in `Strategy.state`."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Make a responder from what `state` returned."""
        responder = cls.__new__(cls)
        vars(responder).update(state)
        return responder
