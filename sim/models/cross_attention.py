"""T5's attention from the answer to the prompt, with its products in a cheaper order.

T5 multiplies every prompt token by the key and the value matrix. But q·(K·s) = (Kᵀ·q)·s, and likewise for
the values, so the few tokens of the answer can take those products instead. That saves a seventh of the
model's arithmetic, and decoding needs no cache of the prompt's keys and values.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.t5.modeling_t5 import T5Attention

from sim.models import t5_packing
from sim.models.row_attention import unfused_attention


def enable(model: Any, enabled: bool = True) -> None:
    """Switch a T5's cross-attention to the cheaper order, or back to transformers' own."""
    for block in model.decoder.block:
        block.layer[1].EncDecAttention.__class__ = CrossAttention if enabled else T5Attention


class CrossAttention(T5Attention):
    """T5's cross-attention, with the key and value matrices applied on the answer's side."""

    def forward(
        self, hidden_states: Tensor, mask: Any, key_value_states: Tensor, **named: Any
    ) -> tuple[Any, ...]:
        # Under ZeRO stage 3, a layer's weights are there only while that layer runs.
        if self.config._attn_implementation != t5_packing.NAME or hasattr(self.k.weight, "ds_id"):
            return super().forward(hidden_states, mask, key_value_states, **named)
        heads = (self.n_heads, self.key_value_proj_dim)
        keys, values = (_matrix(layer).unflatten(0, heads) for layer in (self.k, self.v))
        queries = torch.einsum("bthk,hkd->bthd", self.q(hidden_states).unflatten(2, heads), keys)
        packed = named.get("packed")
        if packed:
            rows = zip(
                queries.split(packed.targets, 1), key_value_states.split(packed.inputs, 1), strict=True
            )
            mixed = torch.cat([self._mix(row, states, None) for row, states in rows], dim=1)
        else:
            mixed = self._mix(queries, key_value_states, None if mask is None else mask[:, :, :1])
        return self.o(torch.einsum("bthd,hkd->bthk", mixed, values).flatten(2)), None, None

    def _mix(self, queries: Tensor, states: Tensor, mask: Tensor | None) -> Tensor:
        """Attend to the prompt's states as they are, with each head of each token as a query of its own."""
        flat = queries.flatten(1, 2)[:, None]  # [batch, 1, tokens × heads, width]
        states = states[:, None]  # [batch, 1, prompt, width]
        rate = self.dropout if self.training else 0.0
        if mask is None and states.is_cpu:
            return unfused_attention(flat, states, states, None, rate).reshape_as(queries)
        return scaled_dot_product_attention(flat, states, states, mask, rate, scale=1.0).reshape_as(queries)


def _matrix(layer: Any) -> Tensor:
    return layer.weight if isinstance(layer, nn.Linear) else layer.weight + layer.get_delta_weight("default")
