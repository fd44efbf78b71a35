"""The generation settings that a model is stored with, and exported with."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from sim.models.pretrained import ModelFiles, Pretrained

LONGEST_EXPORTED = 512
"""Tokens in a reply of an exported model that names no limit and no number of positions."""


class GenerativeModel(Pretrained):
    """A model with generation settings. Its export decodes as the run did, up to f_0's own length limit."""

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files)
        self.stored_generation = self._read_generation_settings()
        """The generation settings that the model was stored with."""

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        super().save_model(model, folder, variant)
        self._exported_settings(model).save_pretrained(folder)

    def save_adapter(self, model: Any, folder: Path) -> None:
        super().save_adapter(model, folder)
        self._exported_settings(model).save_pretrained(folder)

    def _exported_settings(self, model: Any) -> Any:
        """Return the run's settings with f_0's limits, unless those would cut off an answer of the run."""
        settings, stored = deepcopy(model.generation_config), self.stored_generation
        settings.do_sample = False  # `pipeline` samples unless the model says that it does not.
        settings.stop_strings = stored.stop_strings
        answer = self.config.max_answer_tokens
        if stored.max_new_tokens:
            settings.max_new_tokens = max(stored.max_new_tokens, answer)
        else:  # With no limit at all, transformers would stop at 20 tokens.
            text = self.architecture.get_text_config(decoder=True)
            limit = stored.max_length or getattr(text, "max_position_embeddings", LONGEST_EXPORTED)
            before_answer = 1 if self.architecture.is_encoder_decoder else self.config.max_input_tokens
            settings.max_new_tokens, settings.max_length = None, max(limit, before_answer + answer)
        return settings

    def _read_generation_settings(self) -> Any:
        with self._opened() as source:
            try:
                return GenerationConfig.from_pretrained(source, revision=self.commit)
            except OSError:  # Older models keep them in config.json, from which `AutoConfig` drops them.
                return GenerationConfig.from_pretrained(
                    source, config_file_name="config.json", revision=self.commit, _from_model_config=True
                )
