"""Encoders and decoder-only models without padding: a pass's rows are joined into one sequence.

Only attention needs to know of rows, so it alone is replaced, through transformers' `AttentionInterface`.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from operator import eq
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from sim.models.row_attention import FlashAttention, GroupedAttention, Row, on_device

NAME = "evolvesim_packed"
PASS_TOKENS = 2048
"""The most tokens to read at a time, so that a large batch's activations stay in the processor's cache."""
ROUND_TOKENS = {"cpu": 16, "cuda": 128}
"""A sequence is filled up to a multiple of this, since oneDNN and cuBLAS plan anew for each length."""
WINDOWED_FAMILIES = ("gemma3_text", "mistral", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3")
"""The families that tell their attention of a sliding window."""
UNUSUAL_SETTINGS = (
    *("attn_logit_softcapping", "auto_map", "chunk_size_feed_forward", "is_decoder"),
    *("output_router_logits", "use_bidirectional_attention"),
)

Places = list[Sequence[int]]
"""For each row, where its tokens lie among all tokens of a batch."""


def is_packable(architecture: Any, families: Sequence[str]) -> bool:
    """Tell whether a model is transformers' own of one of `families`, and attends as the family does."""
    settings = architecture.to_dict()
    has_window = architecture.model_type in WINDOWED_FAMILIES and settings.get("use_sliding_window", True)
    return architecture.model_type in families and not (
        any(map(settings.get, UNUSUAL_SETTINGS))
        or settings.get("is_causal") is False
        or (settings.get("sliding_window") and not has_window)
        # These two kinds of rotation change with the longest row.
        or any(kind in str(settings.get("rope_parameters")) for kind in ("dynamic", "longrope"))
    )


def enable(model: Any) -> None:
    """Make the model take a `Packed`'s inputs. Other calls are as before."""
    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
    model.config._attn_implementation = NAME


def model_inputs(
    tokens: Sequence[int], positions: Sequence[int], packed: Any, device: torch.device
) -> dict[str, Any]:
    """Return a model's arguments for one sequence, whose attention is that of `packed.attend`."""
    return {
        "input_ids": on_device([tokens], device),
        "position_ids": on_device([positions], device),
        # Given four dimensions, transformers makes no mask.
        "attention_mask": torch.empty(1, 1, 0, 0, device=device),
        "packed": packed,
    }


class Packed:
    """Rows of token ids as one sequence, in which each row attends to itself alone.

    Args:
        rows: The token ids.
        is_causal: Whether a token sees only those before it.
        device: Where the model is.
        shares: Whether a beginning that several rows have, such as a system prompt, is there only once.
        known: A prompt of an earlier pass, with which rows share their beginning too. `attend` must then
            be given that prompt's keys and values after the sequence's own.
    """

    def __init__(
        self,
        rows: Sequence[Sequence[int]],
        is_causal: bool,
        device: torch.device,
        shares: bool = False,
        known: Sequence[int] = (),
    ) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.places: Places = [()] * len(rows)
        self._is_causal, self._device = is_causal, device
        # In sorted order, a row has most in common with the one before it.
        order = sorted(range(len(rows)), key=lambda index: tuple(rows[index]))
        neighbours = pairwise([(), *(rows[index] for index in order)])
        from_before = [shared_length(before, row) if shares else 0 for before, row in neighbours]
        # A row's last token is computed in any case, for its logits.
        from_known = [shared_length(known, rows[index][:-1]) for index in order]
        length = sum(map(len, rows)) - sum(map(max, from_before, from_known))
        filling = -length % ROUND_TOKENS[device.type]
        first_known = length + filling

        self._rows: list[Row] = []
        places: Sequence[int] = ()
        for index, of_before, of_known in zip(order, from_before, from_known, strict=True):
            ids, start, end = rows[index], max(of_before, of_known), len(self.tokens)
            shared = places[:start] if of_before >= of_known else range(first_known, first_known + start)
            places = self.places[index] = [*shared, *range(end, end + len(ids) - start)]
            self.tokens += ids[start:]
            self.positions += range(start, len(ids))
            if start < len(ids):
                self._rows.append(Row(start, places))
        self.tokens += self.tokens[:1] * filling
        self.positions += [0] * filling

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """Return each token's attention within its row. All tensors are tokens × heads × width."""
        attention = self._flash if FlashAttention.suits(value) else self._grouped
        return attention.attend(query, key, value, **settings)

    @cached_property
    def _flash(self) -> FlashAttention:
        return FlashAttention(self._rows, len(self.tokens), self._is_causal, self._device)

    @cached_property
    def _grouped(self) -> GroupedAttention:
        return GroupedAttention(self._rows, len(self.tokens), self._is_causal, self._device)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the beginning that both have in common."""
    return [*map(eq, first, second), False].index(False)


def padded_places(rows: Sequence[Sequence[int]]) -> Places:
    """Return where rows lie in a batch that is padded on the right."""
    width = max(map(len, rows))
    return [range(number * width, number * width + len(row)) for number, row in enumerate(rows)]


def flat(places: Places) -> list[int]:
    """Return the places of all rows, one row after another."""
    return list(chain.from_iterable(places))


def means(states: Tensor, places: Places) -> Tensor:
    """Return each row's mean of `states`, which are tokens × width."""
    return torch.stack([row.mean(0) for row in states[flat(places)].split(list(map(len, places)))])


def _attend(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, packed: Any = None, **named: Any
) -> tuple[Tensor, None]:
    if packed is None:
        return AttentionInterface()["sdpa"](layer, query, key, value, mask, **named)
    states = (part.transpose(1, 2).squeeze(0) for part in (query, key, value))
    settings = {"window": named.get("sliding_window"), "dropout": named.get("dropout", 0.0)}
    return packed.attend(layer, *states, **settings, scale=named.get("scaling"))[None], None
