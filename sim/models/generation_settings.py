"""The generation settings that a model is stored with, and exported with."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from sim.config.schema import ModelConfig

LONGEST_EXPORTED = 512
"""Tokens in a reply of an exported model that names no limit and no number of positions."""


def stored_settings(source: Path | str, commit: str | None) -> Any:
    """Read the settings in a model's folder, or in that commit of its repository on the hub."""
    try:
        return GenerationConfig.from_pretrained(source, revision=commit)
    except OSError:  # Older models keep them in config.json, from which `AutoConfig` drops them.
        return GenerationConfig.from_pretrained(
            source, config_file_name="config.json", revision=commit, _from_model_config=True
        )


def exported_settings(model: Any, stored: Any, config: ModelConfig) -> Any:
    """Return the run's settings with f_0's `stored` limits, unless those would cut off an answer."""
    settings = deepcopy(model.generation_config)
    settings.do_sample = False  # `pipeline` samples unless the model says that it does not.
    settings.stop_strings = stored.stop_strings
    if stored.max_new_tokens:
        settings.max_new_tokens = max(stored.max_new_tokens, config.max_answer_tokens)
        return settings
    # With no limit at all, transformers would stop at 20 tokens.
    text = model.config.get_text_config(decoder=True)
    limit = stored.max_length or getattr(text, "max_position_embeddings", LONGEST_EXPORTED)
    before_answer = 1 if model.config.is_encoder_decoder else config.max_input_tokens
    settings.max_new_tokens = None
    settings.max_length = max(limit, before_answer + config.max_answer_tokens)
    return settings
