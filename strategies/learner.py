"""What a strategy may ask of the model that is being trained, whatever the task and the engine."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from strategies.state import savable
from strategies.texts import folded
from strategies.vector import Vector

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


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
    """Whether the model can write one of `answers`. If not, `targets` is a corrupted one."""
    uncut: str = field(default="", repr=False)
    """The hash of its text before that was cut, as in a `Query`."""

    @property
    def key(self) -> Hashable:
        """A value that is equal for examples of one query, whatever their answers.

        `inputs` alone would not do: unknown characters and truncation give different texts the same ids.
        """
        return self.inputs, folded(self.question), folded(self.context), self.uncut


@dataclass(frozen=True)
class Draft:
    """The features of f_0 for a query, and whether its answer is right."""

    features: Tensor
    """The label-free features that a `Policy` reads: a vector of a fixed length, on the CPU."""
    correct: bool
    text: str = ""
    """The answer itself."""


class LayerState(NamedTuple):
    """What goes into and comes out of a feed-forward output projection, at a prompt's last token."""

    input: Tensor
    output: Tensor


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


class Learner(Protocol):
    """The model under training.

    Every rank runs the same strategy code on the same examples, and each call here is shared work.
    So a strategy must decide alike on every rank: it draws from `self.rng` alone.
    """

    @property
    def lr(self) -> float:
        """The learning rate η, where `update.schedule` has it now."""

    @property
    def has_labels(self) -> bool:
        """Whether the task's answers are labels, which recur."""

    def weights(self) -> Vector:
        """Return a copy of the current weights θ."""

    def set_weights(self, weights: Vector) -> None:
        """Replace θ, as in averaging or a reset. The optimiser's state stays."""

    def using(self, weights: Vector) -> AbstractContextManager[None]:
        """Return a block in which the model has these weights, such as those of an earlier version."""

    def record(self, name: str, value: float) -> None:
        """Record a figure of your own. The run keeps its mean over each update, and the report draws it."""

    def batches(self, rows: Sequence[Example]) -> list[list[Example]]:
        """Split `rows`, in order, into batches of `update.batch_size`."""

    def gradient(
        self, rows: Sequence[Example], loss: Callable[[Example, Output], Tensor] | None = None
    ) -> Vector:
        """Return the gradient of the training loss on `rows`, or of the sum over them of your own `loss`."""

    def hessian_product(self, rows: Sequence[Example], vector: Vector) -> Vector:
        """Return the exact Hessian of the training loss on `rows`, times `vector`.

        Needs `second_order = True`.
        """

    def fisher(self, rows: Sequence[Example]) -> Vector:
        """Return the empirical Fisher: the mean of per-example squared gradients, without dropout."""

    def saved_fisher(self, path: str) -> Vector:
        """Return the Fisher in `path`, which must be the value of a part's option named `fisher_file`."""

    def measure(self, rows: Sequence[Example], read: Callable[[Output], T]) -> list[T]:
        """Return `read` of each row's output, without dropout or gradient.

        Results travel between ranks, so keep them small.
        """

    def losses(self, rows: Sequence[Example]) -> list[float]:
        """Return each row's own training loss, without dropout."""

    def correct(self, rows: Sequence[Example]) -> list[bool]:
        """Tell whether the model now generates a right answer for each row."""

    def are_right(self, answers: Sequence[str], rows: Sequence[Example]) -> list[bool]:
        """Tell whether the run's scorer accepts each of these answers for its row."""

    def drafts(self, rows: Sequence[Example], probe: str | None = None) -> list[Draft]:
        """Return f_0's draft for each row, however the weights have changed.

        A `probe` is a second prompt, which adds features.
        """

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        """Return a row of length 1 for each text, by the sentence encoder of this hub name or folder."""

    def encoder_reads(self, text: str, encoder: str) -> bool:
        """Tell whether that encoder reads all of `text`: none is cut off, or in a script it lacks."""

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        """Return the probability that each pair's first text entails its second.

        `verifier` is the hub name or folder of a model of natural language inference. A pair that it cannot
        read whole gets 0.
        """

    def layer_states(self, rows: Sequence[Example], depth: float) -> list[LayerState]:
        """Return each row's state in the feed-forward layer that ends this share of f_0's blocks."""

    def replaced_gradients(
        self, rows: Sequence[Example], depth: float, values: Tensor
    ) -> list[tuple[float, Tensor]]:
        """Return f_0's summed loss on each row, and its gradient with respect to that row of `values`.

        The value replaces that same layer's output at each of the prompt's tokens.
        """

    def trial(self) -> AbstractContextManager[None]:
        """Return a block in which `step` uses a fresh optimiser, and after which nothing has changed."""

    def step(self, gradient: Vector, frozen: Vector | None = None) -> None:
        """Clip `gradient` and take an optimiser step that spares the weights where `frozen` is not 0."""
