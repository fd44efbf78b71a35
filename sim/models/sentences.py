"""Embeddings of whole texts, by a sentence encoder."""

from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel

from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.models.loading import open_pretrained

MOST_TOKENS = 256
MOST_KEPT = 20_000


@lru_cache(MOST_KEPT)
def embedding(name: str, text: str) -> Tensor:
    """Return the mean of a text's last hidden states under the encoder `name`, at unit length.

    Each text goes through alone, so that its embedding does not depend on a batch.
    """
    tokenizer, model = _encoder(name)
    limit = min(MOST_TOKENS, getattr(model.config, "max_position_embeddings", MOST_TOKENS))
    inputs = tokenizer(text, truncation=True, max_length=limit, return_tensors="pt")
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return normalize(model(inputs["input_ids"]).last_hidden_state[0].mean(0), dim=0)


@cache
def _encoder(name: str) -> tuple[Any, Any]:
    try:
        encoder = open_pretrained(ModelConfig(name=name, max_input_tokens=8), AutoModel, ["pooler."])
    except InputError as error:
        raise InputError(str(error).replace("model.name", "similarity.model")) from error
    return encoder.tokenizer, encoder.load_model().eval()
