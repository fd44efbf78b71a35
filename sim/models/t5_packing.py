"""T5 without padding: a pass's rows are joined into one sequence, and each attends to itself alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from sim.models.row_attention import unfused_attention

NAME = "evolvesim_packed_t5"


@dataclass(frozen=True)
class Lengths:
    """The lengths of the rows in the encoder's sequence, and in the decoder's."""

    inputs: list[int]
    targets: list[int]


def enable(model: Any) -> None:
    """Make the model take `packed=Lengths(...)`. Calls without that are as before."""
    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
    for stack in (model.encoder, model.decoder):
        stack.config._attn_implementation = NAME
        stack.block[0].layer[0].SelfAttention.register_forward_pre_hook(_give_biases, with_kwargs=True)


def joined(rows: Sequence[Sequence[int]], model: Any) -> Tensor:
    """Return `rows` joined into a batch of one sequence, on the model's device."""
    return torch.tensor([list(chain.from_iterable(rows))], device=model.device)


def _give_biases(attention: Any, _: Any, named: dict[str, Any]) -> None:
    """Give each row its own square of position biases, where T5 would make one for the whole sequence."""
    if packed := named.get("packed"):
        lengths = packed.targets if attention.is_decoder else packed.inputs
        longest = max(lengths)
        # A bias depends on the distance alone, so each row of the square is a window on one line.
        line = attention.compute_bias(1, 2 * longest - 1, past_seen_tokens=longest - 1)[0, :, 0].contiguous()
        if torch.is_autocast_enabled("cpu") and not line.requires_grad:  # Once, and not in each layer.
            line = line.bfloat16()
        if attention.is_decoder:
            line = line.masked_fill(torch.arange(2 * longest - 1, device=line.device) >= longest, -torch.inf)
        squares = {
            size: line[:, longest - size : longest + size - 1].unfold(1, size, 1).flip(1).contiguous()
            for size in sorted(set(lengths))
        }
        # Not a list: ZeRO stage 3 hooks every tensor in one, and all ranks must run as many hooks.
        named["position_bias"] = squares.get


def _attend(
    attention: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, packed: Any = None, **named: Any
) -> tuple[Tensor, None]:
    if packed is None:
        return AttentionInterface()["sdpa"](attention, query, key, value, mask, **named)
    across = attention.is_decoder and not attention.is_causal
    asking = packed.targets if attention.is_decoder else packed.inputs
    asked = packed.inputs if across else asking

    def by_row(states: Tensor, lengths: list[int]) -> list[Tensor]:
        # Split as they lie in memory, or the backward pass would copy them twice.
        return [row.transpose(0, 1) for row in states.transpose(1, 2).squeeze(0).split(lengths)]

    # In bf16 the scores are rounded too, as in transformers' own T5. Its scores are small enough for that.
    biases = [None] * len(asking) if across else map(named["position_bias"], asking)
    rows = zip(by_row(query, asking), by_row(key, asked), by_row(value, asked), biases, strict=True)
    return torch.cat([unfused_attention(*row, named["dropout"]).transpose(0, 1) for row in rows])[None], None
