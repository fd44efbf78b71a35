"""Opening a model that writes text, here or behind an endpoint. Importing this does not import torch."""

from sim.config.schema import ModelConfig
from sim.models.base import LanguageModel


def open_writer(config: ModelConfig) -> LanguageModel:
    """Open `model.name`: at `model.endpoint` if that is set, and otherwise with its weights."""
    if config.endpoint:
        from sim.models.endpoint import Endpoint

        return Endpoint(config)
    from sim.models.loading import open_generator

    return open_generator(config)
