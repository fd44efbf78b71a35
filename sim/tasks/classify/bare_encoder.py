"""The f_0 of a bare encoder: the encoder with a head, trained once on labelled texts and then kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.config import UpdateConfig
from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.core.files import cache_path
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.tasks.base import Task

if TYPE_CHECKING:
    from cluster.handles import Handle
    from cluster.rank import Rank

LEAST_STEPS = 150
"""A head needs about this many steps, however few its samples are."""


class HeadTraining:
    """The plan of such an f_0: its samples, its training, and the folder that it is kept in."""

    def __init__(self, task: Task, samples: Sequence[Sample]) -> None:
        model = task.config.model
        if not samples:
            raise InputError(
                f"model.name={model.name} has no labels of its own, and there are no labelled texts to "
                "give it any. Add data.upstream, or raise stream.first_part."
            )
        # Not over the config's `update`, in which the rows of a comparison differ.
        update = task.config.pretrain.over(UpdateConfig())
        epochs = max(update.epochs, ceil(LEAST_STEPS / ceil(len(samples) / update.batch_size)))
        self.samples, self._update = samples, update.model_copy(update={"epochs": epochs})
        settings = model.max_input_tokens, model.dropout, model.precision, model.abstention, self._update
        texts = [(sample.question, sample.answers) for sample in samples]
        self._name = f"classifier-{digest(task.pretrained.revision, settings, texts)}"

    @property
    def folder(self) -> Path:
        """Its folder on this machine."""
        return cache_path(self._name)

    def train(self, task: Task, ranks: Handle[Rank], progress: Callable[[float, float], None]) -> None:
        """Fill `folder`. Every block is trained, whichever weights the run goes on to train."""
        from sim.tasks.model_cache import train_once

        whole = task.training(ModelConfig(name=task.config.model.name, train_embeddings=False))
        train_once(
            self.folder, lambda _: whole, self.samples, (self._update, task.config.cluster), ranks, progress
        )
