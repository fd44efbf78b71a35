"""What a strategy may ask of the model that is being trained, whatever the task and the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeVar

from strategies.encodings import Encodings
from strategies.example import Example, Output
from strategies.loss import Loss
from strategies.responder import Query
from strategies.vector import Vector

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
ModelVersion = Literal["current", "previous", "base"]
"""The weights as they are now, as the present update found them, or as they were deployed (f_0)."""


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


class SecondOrder(Protocol):
    """The curvature of the loss, which `ewc` and `ip_reg` use."""

    def hessian_product(self, rows: Sequence[Example], vector: Vector) -> Vector:
        """Return the exact Hessian of the likelihood loss, times a vector. It needs `second_order = True`.

        Args:
            rows: The examples that the loss is taken over.
            vector: The direction to multiply by.
        """

    def fisher(self, rows: Sequence[Example]) -> Vector:
        """Return the empirical Fisher: the mean of per-example squared gradients, without dropout.

        Args:
            rows: The examples to estimate it on. Each takes a pass of its own.
        """

    def saved_fisher(self, path: str) -> Vector:
        """Return a Fisher that `evolvesim fisher` wrote.

        Args:
            path: The value of a part's option named `fisher_file`. Only such files reach the ranks.
        """


class BaseModelProbes(Protocol):
    """What f_0 computes inside, however the weights have changed since.

    `guarded`, `refit` and `grace` use it.
    """

    def drafts(self, rows: Sequence[Example], probe: str | None = None) -> list[Draft]:
        """Return f_0's answer to each row, with its features.

        Args:
            rows: The examples to answer.
            probe: The template of a second prompt, which adds features.
        """

    def encodings(self, queries: Sequence[Query]) -> Encodings:
        """Return a classifier's frozen features of some texts. It needs `needs_labels = True`.

        Args:
            queries: The texts.
        """

    def layer_states(self, rows: Sequence[Example], depth: float) -> list[LayerState]:
        """Return each row's state in one of f_0's feed-forward layers.

        Args:
            rows: The examples whose prompts are read.
            depth: Chooses the layer: it ends this share of the model's blocks.
        """

    def replaced_gradients(
        self, rows: Sequence[Example], depth: float, values: Tensor
    ) -> list[tuple[float, Tensor]]:
        """Return f_0's summed loss on each row with one layer's output replaced, and the gradient there.

        Args:
            rows: The examples that the loss is taken over.
            depth: Chooses the layer, as in `layer_states`.
            values: For each row, the value that replaces the layer's output at all of the prompt's tokens.
        """


class TextMatching(Protocol):
    """Comparing texts by the run's scorer or by other models, which `memory` and `guarded` use."""

    @property
    def has_labels(self) -> bool:
        """Whether the task's answers are labels, which recur."""

    def are_right(self, answers: Sequence[str], rows: Sequence[Example]) -> list[bool]:
        """Tell whether the run's scorer accepts each answer.

        Args:
            answers: One answer for each row.
            rows: The examples that hold the queries and their right answers.
        """

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        """Return an embedding of length 1 for each text, as the rows of a matrix.

        Args:
            texts: The texts to embed.
            encoder: The hub name or folder of a sentence encoder.
        """

    def encoder_reads(self, text: str, encoder: str) -> bool:
        """Tell whether an encoder reads all of a text: none of it is cut off, or in a script that it lacks.

        Args:
            text: The text to check.
            encoder: The hub name or folder of a sentence encoder.
        """

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        """Return the probability that each pair's first text entails its second, or 0 if it is unreadable.

        Args:
            pairs: Premises and hypotheses.
            verifier: The hub name or folder of a model of natural language inference.
        """


class Learner(SecondOrder, BaseModelProbes, TextMatching, Protocol):
    """The model under training. Its base classes hold the methods that only a few strategies need.

    Every rank runs the same strategy code on the same examples, and each call here is shared work.
    So a strategy must decide alike on every rank: it draws from `self.rng` alone.
    """

    # Text and examples

    def encode(self, query: Query, reply: str) -> Example:
        """Return the example that teaches a reply. A classifier registers the label if it is new.

        Args:
            query: What was asked.
            reply: The text that becomes the example's targets.
        """

    def sample(self, queries: Sequence[Query], count: int = 1, temperature: float = 1.0) -> list[list[str]]:
        """Return `count` replies of the current weights to each query.

        The draws follow from the run's seed, so they are the same on any number of ranks.

        Args:
            queries: What to ask. An example's is its `query`.
            count: The number of replies to each query.
            temperature: What the logits are divided by. At 0, each reply is the greedy one.
        """

    def batches(self, rows: Sequence[Example]) -> list[list[Example]]:
        """Split rows into batches of `update.batch_size`.

        Args:
            rows: The examples, whose order is kept.
        """

    # Measuring, without dropout or gradient

    def logprobs(self, rows: Sequence[Example], version: ModelVersion = "current") -> list[float]:
        """Return log p of each row's targets, summed over their tokens.

        Args:
            rows: The examples to score.
            version: Which weights to use. `previous` is free until the update's first step, so ask for it
                in `before_update`. After that step, it needs `asks_previous_model = True`.
        """

    def losses(self, rows: Sequence[Example]) -> list[float]:
        """Return each row's likelihood loss.

        Args:
            rows: The examples to score.
        """

    def correct(self, rows: Sequence[Example]) -> list[bool]:
        """Tell whether the model now generates a right answer for each row.

        Args:
            rows: The examples to answer.
        """

    def measure(self, rows: Sequence[Example], read: Callable[[Output], T]) -> list[T]:
        """Return a figure of your own for each row.

        Args:
            rows: The examples to run.
            read: Takes one row's output. Its results travel between ranks, so keep them small.
        """

    def record(self, name: str, value: float) -> None:
        """Record a figure of your own. The run keeps its mean over each update, and the report draws it.

        Args:
            name: The figure's name. Its column in `updates.jsonl` is `recorded.NAME`.
            value: One observation.
        """

    # Losses and gradients

    def likelihood(self, rows: Sequence[Example], weight: float = 1.0) -> Loss:
        """Return the usual training loss: −log p of the targets, with the run's reduction and smoothing.

        Args:
            rows: The examples that it is taken over.
            weight: A factor on the loss.
        """

    def gradient_of(self, *losses: Loss) -> Vector:
        """Return the gradient of the sum of some losses, from one backward pass.

        Args:
            losses: The terms of the sum. Without any, the gradient is 0.
        """

    def gradient(
        self, rows: Sequence[Example], loss: Callable[[Example, Output], Tensor] | None = None
    ) -> Vector:
        """Return the gradient of a loss over single rows.

        Args:
            rows: The examples that it is taken over.
            loss: A function that is summed over the rows. By default, the loss is `likelihood(rows)`.
        """

    # Weights

    @property
    def lr(self) -> float:
        """The learning rate η, where `update.schedule` has it now."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each trainable tensor, by its name in the model."""

    def weights(self) -> Vector:
        """Return a copy of the current weights θ."""

    def vector(self, tensors: Mapping[str, Tensor]) -> Vector:
        """Return a vector that holds the given tensors, and is 0 elsewhere.

        Args:
            tensors: Whole tensors, with names and shapes from `shapes`.
        """

    def set_weights(self, weights: Vector) -> None:
        """Replace θ, as in averaging or a reset. The optimiser's state stays.

        Args:
            weights: The new weights.
        """

    def restart(self, weights: Vector) -> None:
        """Replace θ, and go on with a fresh optimiser.

        Args:
            weights: The new weights.
        """

    def using(self, weights: Vector) -> AbstractContextManager[None]:
        """Return a block in which the model has other weights.

        Args:
            weights: Those weights, such as an earlier result of `weights()`.
        """

    def trial(self) -> AbstractContextManager[None]:
        """Return a block in which `step` uses a fresh optimiser, and after which nothing has changed."""

    def step(self, gradient: Vector, frozen: Vector | None = None) -> None:
        """Clip a gradient, and take an optimiser step.

        Args:
            gradient: The gradient to apply.
            frozen: A mask. Where it is not 0, the weights and their moments stay as they are.
        """
