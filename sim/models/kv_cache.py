"""The keys and values of the rows that a packed decoder-only model is answering."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from sim.models.packing import Packed, model_inputs

SPARE_TOKENS = 32
"""The cache grows by so many tokens at a time, where transformers' own is copied at every token."""


class KeyValueCache:
    """For each layer, a tensor of rows × tokens × (key, value) × heads × width. All rows end alike."""

    def __init__(self, passes: Sequence[Packed]) -> None:
        """Take over the keys and values that these passes have kept, for their rows in turn."""
        places = []
        before = 0
        for packed in passes:
            places += [torch.tensor(row) + before for row in packed.places]
            before += len(packed.tokens)
        self._lengths = torch.tensor(list(map(len, places)))
        index = nn.utils.rnn.pad_sequence(places, batch_first=True, padding_side="left")
        self._end = index.shape[1]
        index = pad(index, (0, SPARE_TOKENS))
        kept = [packed.keys_and_values or {} for packed in passes]
        self._layers = {
            layer: torch.cat([by_layer.pop(layer) for by_layer in kept])
            .index_select(0, index.flatten())
            .unflatten(0, index.shape)
            for layer in list(kept[0])
        }

    def keep(self, rows: Sequence[int]) -> list[int]:
        """Drop all other rows, and return `rows` in their new order. The last ones fill the gaps."""
        staying = set(rows)
        moving = [row for row in rows if row >= len(rows)]
        order = [row if row in staying else moving.pop() for row in range(len(rows))]
        moves = [(place, row) for place, row in enumerate(order) if place != row]
        for layer, cached in self._layers.items():
            for place, row in moves:
                cached[place] = cached[row]
            self._layers[layer] = cached[: len(rows)]
        self._lengths = self._lengths[order]
        return order

    def inputs(self, tokens: Sequence[int]) -> dict[str, Any]:
        """Return the model's arguments for the next token of each row."""
        positions = self._lengths.tolist()
        self._lengths = self._lengths + 1
        self._end = self._end + 1
        self._mask = torch.arange(max(positions), -1, -1) < self._lengths[:, None, None, None]
        return model_inputs(tokens, positions, self)

    def attend(
        self,
        layer: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        window: int | None,
        dropout: float,
        scale: float | None,
    ) -> Tensor:
        """Add a token to each row, and return its attention. All tensors are rows × heads × width."""
        if self._layers[layer].shape[1] < self._end:
            self._layers[layer] = pad(self._layers[layer], (0, 0, 0, 0, 0, 0, 0, SPARE_TOKENS))
        mask = self._mask[..., -window:] if window else self._mask
        keys, values = self._layers[layer][:, self._end - mask.shape[3] : self._end].unbind(2)
        keys[:, -1] = key
        values[:, -1] = value
        # The heads that share a key stand in the place of its tokens, so that no key is copied for them.
        grouped = query.unflatten(1, (key.shape[1], -1))
        result = scaled_dot_product_attention(
            grouped, keys.transpose(1, 2), values.transpose(1, 2), mask, dropout, scale=scale
        )
        return result.flatten(1, 2)
