"""The release gate. It is given calibration questions, and nothing else."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sim.actors.messages import Verdict
from sim.tasks.base import ModelTask, in_batches
from strategies import Example


class Gate:
    def __init__(
        self, task: ModelTask, rows: Sequence[Example], batch_tokens: int, first: Any, budget: float
    ) -> None:
        """`first` is f_0."""
        self._task, self._rows, self._batch_tokens = task, rows, batch_tokens
        self.floor = self._accuracy(first) - budget

    def judge(self, model: Any) -> Verdict:
        return Verdict(self._accuracy(model), self.floor)

    def _accuracy(self, model: Any) -> float:
        correct = partial(self._task.correct, model, lockstep=False)
        return (
            100
            * sum(in_batches(self._rows, self._task.length, self._batch_tokens, correct))
            / len(self._rows)
        )
