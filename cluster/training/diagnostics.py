"""What an update's gradients looked like."""

import math
from collections import defaultdict
from statistics import fmean

from strategies import Step, Vector


class Diagnostics:
    """The figures of one update's steps: gradient norms, conflicts, and what strategies record."""

    def __init__(self) -> None:
        self.steps = 0
        self._values: dict[str, list[float]] = defaultdict(list)

    def record_losses(self, step: Step) -> None:
        """Record the norm of a step's loss gradient, and how far its errors and replay agree."""
        errors, replay = step.error_gradient, step.replay_gradient
        square = errors.dot(errors)
        if replay is not None:
            inner, replay_square = errors.dot(replay), replay.dot(replay)
            self._values["conflict"].append(inner < 0)
            if square and replay_square:
                self._values["cosine"].append(inner / math.sqrt(square * replay_square))
            square += 2 * inner + replay_square
        self._values["loss_norm"].append(math.sqrt(max(square, 0)))

    def record_penalty(self, part: str, gradient: Vector | None) -> None:
        self._values[f"penalty_norm.{part}"].append(0.0 if gradient is None else gradient.norm())

    def record(self, name: str, value: float) -> None:
        self._values[f"recorded.{name}"].append(float(value))

    def means(self) -> dict[str, float]:
        """Return each figure's mean over the update."""
        return {name: fmean(values) for name, values in self._values.items()}
