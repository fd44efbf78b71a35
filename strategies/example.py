"""A training example, and what the model makes of one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from strategies.responder import Query
from strategies.state import savable
from strategies.texts import folded

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

NO_TARGET = -1
"""The target of an example whose label the classifier has no room for. It has no loss."""


@savable
@dataclass(frozen=True)
class Example:
    """A labelled example as token ids. It is hashable, and says nothing of its kind or source."""

    inputs: tuple[int, ...]
    targets: tuple[int, ...]
    answers: tuple[str, ...]
    """Every answer that counts as right; none if the question is unanswerable."""
    distractors: tuple[tuple[int, ...], ...] = ()
    """Wrong replies, where the task is also to choose `targets` among them."""
    question: str = field(default="", repr=False)
    context: str = field(default="", repr=False)
    """The context that, with `question`, is the text behind `inputs`."""
    scorer: str | None = field(default=None, compare=False, repr=False)
    """The built-in scorer that its dataset is published with, if there is one."""
    chat: str = field(default="", compare=False, repr=False)
    """A conversation of several turns, as in a `Query`."""
    is_trainable: bool = field(default=True, compare=False, repr=False)
    """Whether the model can write one of `answers`. If not, `targets` is corrupted or cut off."""
    uncut: str = field(default="", repr=False)
    """The hash of its text before that was cut, as in a `Query`."""

    @property
    def query(self) -> Query:
        """The query that it answers."""
        return Query(self.question, self.context, self.chat, self.uncut)

    @property
    def key(self) -> Hashable:
        """A value that is equal for examples of one query, whatever their answers.

        `inputs` alone would not do: unknown characters and truncation give different texts the same ids.
        """
        return self.inputs, folded(self.question), folded(self.context), self.uncut


@dataclass(frozen=True)
class Output:
    """The model's teacher-forced pass over one example."""

    logits: Tensor
    """The logits, of shape target tokens × vocabulary."""
    token_losses: Tensor
    """The training loss of each target token."""
    features: Tensor
    """Hidden features of the input, of a fixed length. They do not depend on the target."""
    choice_loss: Tensor | None = None
    """The training loss of choosing the target among the distractors, in a task that has any."""

    def logprob(self, row: Example) -> Tensor:
        """Return log p of the row's targets, summed over their tokens, without label smoothing.

        Args:
            row: The example that this is the output of.
        """
        import torch

        targets = torch.tensor(row.targets, device=self.logits.device)
        return -torch.nn.functional.cross_entropy(
            self.logits.float(), targets, ignore_index=NO_TARGET, reduction="sum"
        )
