"""The recipe of an f_0 that is trained at its first use, and then kept in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.config import ClusterConfig, UpdateConfig
from sim.config.schema import ModelConfig
from sim.core.files import cache_path
from sim.core.samples import Sample


@dataclass(frozen=True)
class Recipe:
    """How to make f_0 where `model.name` is not yet a trained model. The runtime follows it."""

    name: str
    """The name of its folder, with a hash of all that shapes f_0, so that a stale one is never used."""
    title: str
    """What the progress bar calls the model."""
    samples: Sequence[Sample]
    model: ModelConfig
    """The settings of the model under training."""
    update: UpdateConfig
    cluster: ClusterConfig
    initialise: Callable[[ModelConfig], ModelConfig] | None = None
    """Stores random weights to start from, and points a config at them. Without it, `model.name` is that."""
    fit: Callable[[Any, Sequence[Sample], Path], None] | None = None
    """Takes the place of training on ranks: given the task and the samples, it saves f_0 in a folder."""

    @property
    def folder(self) -> Path:
        """Where the trained model is kept on this machine."""
        return cache_path(self.name)
