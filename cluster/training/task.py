"""What the learner needs of a task, and of the model that the task has opened."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn

from cluster.process import patching
from strategies import Draft, Example, Output, Query
from strategies.encodings import Encodings
from strategies.responder import Edit

_WANTS_FEATURES = ContextVar("wants_features", default=True)


def without_features() -> AbstractContextManager[None]:
    """Return a block in which nothing reads `Output.features`, so that a task may leave them empty."""
    return patching.variable(_WANTS_FEATURES, False)


def wants_features() -> bool:
    """Tell whether `Output.features` may be read."""
    return _WANTS_FEATURES.get()


class ModelSource(Protocol):
    """The source of f_0, which loads it and sets how it computes."""

    head: str | None
    """The name of the layer that trains at `update.head_lr`, if there is one."""
    has_dropout: bool
    """Whether a forward pass in training drops any activations."""

    def length(self, row: Example) -> int:
        """Return how many tokens `row` takes up in a pass."""

    def register_labels(self, module: nn.Module, rows: Sequence[Example]) -> Sequence[Example]:
        """Make the labels of `rows` known to `module`, and return the rows as it trains on them."""

    def state(self, module: nn.Module) -> Any:
        """Return what `register_labels` has changed in `module`, or None if it changes nothing."""

    def load_state(self, module: nn.Module, state: Any) -> None:
        """Give `module` what `state` returned."""

    def most_padding(self, device: str) -> int | None:
        """Return the tokens of padding beyond which another pass is cheaper, or None if rows need none."""

    def load_mapped(self) -> nn.Module:
        """Load f_0, with its weights left in their files. Only those that require a gradient are trained."""

    def load_to_serve(
        self, device: str, adapted: bool = True, beside: Iterable[tuple[str, Tensor]] = ()
    ) -> nn.Module:
        """Load f_0, ready to answer. It shares those of the parameters `beside` it that are f_0's."""

    def autocast(self, model: nn.Module, keeps_casts: bool = True) -> AbstractContextManager[object]:
        """Return a block in which `model` computes in `model.precision`. `keeps_casts` caches weights."""

    def recompute_activations(self, model: nn.Module) -> None:
        """Have `model` keep only each block's input for the backward pass."""

    def editing(self, model: nn.Module, depth: float, edit: Edit) -> AbstractContextManager[None]:
        """Return a block in which `edit` reads, and may replace, the output of one of `model`'s layers."""

    def measuring_fisher(self, model: nn.Module) -> AbstractContextManager[None]:
        """Return a block in which f_0's gradient reaches the weights that only matter once others move."""


class AuxiliaryModels(Protocol):
    """The small models that strategies name."""

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        """Return the embeddings of texts, by the sentence encoder of this name."""

    def encoder_reads(self, text: str, encoder: str) -> bool:
        """Tell whether that encoder reads all of `text`."""

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        """Return how likely each pair's first text entails its second, by the model of this name."""


class AnyModel(Protocol):
    """What every model tells, whether or not it has weights."""

    has_weights: ClassVar[bool]

    def precision(self, device: str) -> str:
        """Return the precision of its matrix products on `device`: `fp32` or `bf16`."""


class TrainableTask(Protocol):
    """The part of a task that training uses."""

    has_labels: ClassVar[bool]
    """Whether its answers are labels."""

    @property
    def pretrained(self) -> ModelSource:
        """The task's f_0. It raises a `TrainingError` if that has no weights here."""

    @property
    def language_model(self) -> AnyModel:
        """The same f_0, with or without weights."""

    @property
    def auxiliary_models(self) -> AuxiliaryModels:
        """The small models that strategies name."""

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for tasks that compute alike from the same f_0."""

    @property
    def classes(self) -> list[type]:
        """The plug-ins that travel with it."""

    def example(self, query: Query, answers: Sequence[str], scorer: str | None = None) -> Example:
        """Encode a query with its right answers, or with the one reply that is to be its target."""

    def sample_replies(
        self,
        model: nn.Module,
        queries: Sequence[Query],
        temperature: float,
        seeds: Sequence[int],
        lockstep: bool,
    ) -> list[str]:
        """Sample a reply to each query, from its own seed. In `lockstep`, all ranks decode equally long."""

    def outputs(self, model: nn.Module, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        """Make one teacher-forced pass over `rows`."""

    def correct(self, model: nn.Module, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        """Tell whether the model answers each row rightly. In `lockstep`, all ranks decode equally long."""

    def are_right(self, predictions: Sequence[str], rows: Sequence[Example]) -> list[bool]:
        """Tell whether each prediction is right for its row."""

    def encodings(self, base_model: nn.Module, queries: Sequence[Query], batch_tokens: int) -> Encodings:
        """Return the frozen features that `base_model`, which is f_0, gives these texts."""

    def drafts(
        self, base_model: nn.Module, rows: Sequence[Example], probe: str | None, batch_tokens: int
    ) -> list[Draft]:
        """Return what `base_model`, which is f_0 and whole on this rank, makes of each row."""
