"""Embeddings of whole texts, by a sentence encoder."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel

from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.models.loading import open_pretrained, usable_positions
from sim.models.pretrained import Pretrained

MOST_TOKENS = 256
BATCH_TOKENS = 4096
MOST_KEPT = 20_000
_KEPT: dict[tuple[str, str], Tensor] = {}


def embeddings(name: str, texts: Sequence[str], key: str) -> Tensor:
    """Return the mean of each text's last hidden states under the encoder `name`, at unit length.

    An error calls the encoder by its config `key`.
    """
    encoder, model = _encoder(name, key)
    limit = min(MOST_TOKENS, usable_positions(encoder.architecture) or MOST_TOKENS)

    def of_batch(rows: list[list[int]]) -> list[Tensor]:
        batch = encoder.batch(rows, model)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return list(
                normalize((model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1))
            )

    found = {text: kept for text in texts if (kept := _KEPT.get((name, text))) is not None}
    if new := [text for text in dict.fromkeys(texts) if text not in found]:
        rows = encoder.tokenizer(new, truncation=True, max_length=limit)["input_ids"]
        found |= zip(new, encoder.in_batches(rows, len, BATCH_TOKENS, of_batch, model), strict=True)
    if len(_KEPT) > MOST_KEPT:
        _KEPT.clear()
    _KEPT.update({(name, text): found[text] for text in new[:MOST_KEPT]})
    return torch.stack([found[text] for text in texts])


@cache
def _encoder(name: str, key: str) -> tuple[Pretrained, Any]:
    try:
        encoder = open_pretrained(ModelConfig(name=name, max_input_tokens=8), AutoModel, ["pooler."])
    except InputError as error:
        raise InputError(str(error).replace("model.name", key)) from error
    return encoder, encoder.load_model().eval()
