"""The generation settings that a model is stored with, and exported with."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from sim.models.pretrained import ModelFiles, Pretrained

LONGEST_EXPORTED = 512
"""Tokens in a reply of an exported model that names no limit and no number of positions."""
OWN_LIMITS = ("max_new_tokens", "max_length", "stop_strings")
"""The generation settings that an exported model keeps from f_0, in place of the simulation's limit."""


class GenerativeModel(Pretrained):
    """A model with generation settings. Its export keeps f_0's limits, and not the simulation's."""

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files)
        self.own_generation = self._read_generation_settings()
        """The generation settings that the model was stored with."""

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        super().save_model(model, folder, variant)
        settings = deepcopy(model.generation_config)
        for name in OWN_LIMITS:
            setattr(settings, name, getattr(self.own_generation, name))
        if not (settings.max_new_tokens or settings.max_length):  # transformers would stop at 20 tokens.
            settings.max_length = getattr(self.architecture, "max_position_embeddings", LONGEST_EXPORTED)
        settings.save_pretrained(folder)

    def _read_generation_settings(self) -> Any:
        with self._opened() as source:
            try:
                return GenerationConfig.from_pretrained(source, revision=self.commit)
            except OSError:  # Older models keep them with their architecture.
                return GenerationConfig.from_model_config(self.architecture)
