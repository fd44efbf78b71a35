from fnmatch import fnmatch

import torch
from pydantic import Field

import strategies
from strategies import Episode, Step, Strategy, Vector


class ChosenRows(Strategy):
    """Sparse updates: of the tensors that match a pattern, move only the rows that the errors pull most."""

    reads_gradients = False

    class Options(strategies.Options):
        tensors: str = "*.wo.weight"
        """A pattern of tensors' names. The default matches the outputs of T5's feed-forward layers."""
        rows: int = Field(8, ge=1)
        """The rows of each such tensor that an update may move."""

    def before_update(self, episode: Episode) -> None:
        gradient = self.learner.gradient(episode.errors)
        masks = {}
        for name, shape in self.learner.shapes.items():
            if len(shape) == 2 and fnmatch(name, self.options.tensors):
                pull = gradient.tensor(name).norm(dim=1).cpu()
                masks[name] = torch.zeros(shape)
                masks[name][pull.topk(min(self.options.rows, len(pull))).indices] = 1
        if not masks:
            raise ValueError(f"no trainable matrix is named like {self.options.tensors}")
        self.frozen = 1 - self.learner.vector(masks)

    def rule(self, step: Step, gradient: Vector) -> Vector:
        step.freeze(self.frozen)
        return gradient
