"""A term of the training loss, as a function of the model's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from strategies.example import Example, Output

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Loss:
    """The sum of a function over groups of rows, such as pairs of a chosen and a rejected reply.

    The rows of a group always go through the model in the same pass, on the same rank.

    Args:
        groups: The rows, in groups of one or more.
        function: Takes one group's rows and their outputs, and returns a scalar tensor.
        weight: A factor on the sum. For a mean, divide it by the number of groups.
        dropout: Whether the model's dropout, if it has any, is on.
        reads_features: Whether `function` reads `Output.features`. If not, the pass may be faster.

    Example:
        >>> def margin(pair, outputs):
        ...     chosen, rejected = (output.logprob(row) for row, output in zip(pair, outputs))
        ...     return (1 - chosen + rejected).relu()
        >>> pairs = [(Example((5,), (7,), ("yes",)), Example((5,), (8,), ("no",)))]
        >>> loss = Loss(pairs, margin, weight=1 / len(pairs))
    """

    groups: Sequence[Sequence[Example]]
    function: Callable[[Sequence[Example], Sequence[Output]], Tensor]
    weight: float = 1.0
    _: KW_ONLY
    dropout: bool = True
    reads_features: bool = True

    @classmethod
    def of_rows(
        cls,
        rows: Sequence[Example],
        function: Callable[[Example, Output], Tensor],
        weight: float = 1.0,
        reads_features: bool = True,
    ) -> Loss:
        """Return the sum of a function over single rows.

        Args:
            rows: The rows, each of which is a group of its own.
            function: Takes one row and its output, and returns a scalar tensor.
            weight: A factor on the sum.
            reads_features: Whether `function` reads `Output.features`.
        """

        def of_group(group: Sequence[Example], outputs: Sequence[Output]) -> Tensor:
            return function(group[0], outputs[0])

        return cls([(row,) for row in rows], of_group, weight, reads_features=reads_features)
