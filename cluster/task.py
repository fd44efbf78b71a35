"""What the learner needs from a kind of model and data."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from torch import nn

from strategies import Draft, Example, Output


class Task(Protocol):
    fingerprint: str
    """Equal for tasks that compute alike from the same f_0."""
    pads: bool
    """Whether each row of a pass takes as much room as the longest."""

    def load_model(self) -> nn.Module:
        """f_0, in fp32 on the CPU. Only the weights that require a gradient are trained."""

    def precision(self, device: str) -> str:
        """That of its matrix products there: `fp32` or `bf16`."""

    def recompute_activations(self, model: nn.Module) -> None:
        """Have `model` keep only each block's input for the backward pass."""

    def measuring_fisher(self, model: nn.Module) -> AbstractContextManager[None]:
        """Return a block in which f_0's gradient reaches the weights that only matter once others move."""

    def length(self, row: Example) -> int:
        """The tokens that `row` takes up in a pass."""

    def outputs(self, model: nn.Module, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        """One teacher-forced pass over `rows`."""

    def correct(self, model: nn.Module, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        """Whether the model answers each row rightly. In `lockstep`, all ranks decode equally long."""

    def load_to_serve(self, device: str, adapted: bool = True) -> nn.Module:
        """f_0, ready to answer. Unless `adapted`, it has no adapters."""

    def drafts(
        self, first: nn.Module, rows: Sequence[Example], probe: str | None, batch_tokens: int
    ) -> list[Draft]:
        """`first` is f_0, whole on this rank."""
