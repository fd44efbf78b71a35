"""A packed encoder whose head reads each row's first token.

Past the last block's attention, no other token matters, and leaving them out saves two thirds of that block.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from sim.models import packing
from sim.models.anatomy import BLOCK
from sim.models.row_attention import on_device

FAMILIES = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
"""Their blocks have a norm after attention, and then treat each token alone. The tests hold each to that."""
_KEPT: ContextVar[Tensor | None] = ContextVar("kept", default=None)
"""The places that go on from the last attention to its norm, which gets no argument of ours."""


class FirstTokens(packing.Packed):
    """Packed rows, which leave the last block as a batch of their first tokens."""

    last_states: Tensor
    """The last block's output for all tokens, if the pass `needs_all`."""

    def __init__(self, rows: Sequence[Sequence[int]], needs_all: bool, device: torch.device) -> None:
        super().__init__(rows, is_causal=False, device=device)
        self.needs_all = needs_all
        self.firsts = on_device([places[0] for places in self.places], device)
        """Where each row's first token lies."""

    def inputs(self, model: Any) -> dict[str, Any]:
        """Return the model's arguments for a pass over the rows."""
        first = getattr(model.base_model.embeddings, "padding_idx", -1) + 1  # RoBERTa counts from there.
        positions = [first + position for position in self.positions]
        return packing.model_inputs(self.tokens, positions, self, model.device)


def enable(model: Any) -> None:
    """Make the model take a `FirstTokens`' inputs. The hooks stay, for a backward pass that recomputes."""
    packing.enable(model)
    block = _last_block(model)
    norm = next(layer for layer in block.modules() if isinstance(layer, nn.LayerNorm))
    block.attention.register_forward_pre_hook(_before_attention, with_kwargs=True)
    norm.register_forward_pre_hook(_before_norm)
    block.register_forward_hook(_after_block, with_kwargs=True)


def _last_block(model: nn.Module) -> Any:
    for name, layer in reversed(list(model.named_modules())):
        found = BLOCK.search(f"{name}.")
        if found and not found[3]:  # The block itself, and no layer within it.
            return layer
    raise ValueError("the model has no blocks")


def _before_attention(_: nn.Module, __: Any, named: dict[str, Any]) -> None:
    packed = named.get("packed")
    _KEPT.set(packed.firsts if packed and not packed.needs_all else None)


def _before_norm(_: nn.Module, given: tuple[Tensor]) -> Tensor | None:
    kept = _KEPT.get()
    return None if kept is None else given[0][0, kept, None]


def _after_block(_: nn.Module, __: Any, named: dict[str, Any], output: Tensor) -> Tensor | None:
    packed = named.get("packed")
    if not (packed and packed.needs_all):
        return None
    packed.last_states = output.detach()
    return output[0, packed.firsts, None]
