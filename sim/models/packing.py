"""Encoders and decoder-only models without padding: a pass's rows are joined into one sequence.

Only attention needs to know of rows, so it alone is replaced, through transformers' `AttentionInterface`.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import eq, sub
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from cluster.training.passes import by_length

NAME = "evolvesim_packed"
PASS_TOKENS = 2048
"""The most tokens to read at a time, so that a large batch's activations stay in the processor's cache."""
ROUND_TOKENS = 16
"""A sequence is filled up to a multiple of this, since oneDNN compiles a kernel for each new length."""
ATTENTION_PADDING = 128
"""Tokens of padding in one call of attention, beyond which another call is cheaper."""
SHORT_ROW = 256
"""Up to this length, `unfused_attention` is faster than fused attention, and its memory is small."""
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


def model_inputs(tokens: Sequence[int], positions: Sequence[int], packed: Any) -> dict[str, Any]:
    """Return a model's arguments for one sequence, whose attention is that of `packed.attend`."""
    return {
        "input_ids": torch.tensor([tokens]),
        "position_ids": torch.tensor([positions]),
        "attention_mask": torch.empty(1, 1, 0, 0),  # Given four dimensions, transformers makes no mask.
        "packed": packed,
    }


class Packed:
    """Rows of token ids as one sequence, in which each row attends to itself alone."""

    def __init__(self, rows: Sequence[Sequence[int]], is_causal: bool, shares: bool = False) -> None:
        """If it `shares`, a beginning that several rows have, such as a system prompt, is there only once."""
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.places: Places = [()] * len(rows)
        self.keys_and_values: dict[nn.Module, Tensor] | None = None
        """If it is given a dict, each attention layer leaves its keys and values there, token by token."""
        starts = [0] * len(rows)
        last = None
        # In sorted order, a row has most in common with the one before it.
        for row in sorted(range(len(rows)), key=lambda index: tuple(rows[index])):
            ids = rows[row]
            known = () if last is None else self.places[last]
            if shares and last is not None:
                starts[row] = shared_length(rows[last], ids)
            start = starts[row]
            end = len(self.tokens)
            self.places[row] = [*known[:start], *range(end, end + len(ids) - start)]
            last = row
            self.tokens += ids[start:]
            self.positions += range(start, len(ids))
        filling = -len(self.tokens) % ROUND_TOKENS
        self.tokens += self.tokens[:1] * filling
        self.positions += [0] * filling
        self._lay_out_attention(starts, is_causal)

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """Return each token's attention within its row. All tensors are tokens × heads × width."""
        if self.keys_and_values is not None:
            self.keys_and_values[layer] = torch.stack([key.to(value.dtype), value], dim=1)
        sizes = [[len(group.starts) * width for width in group.widths] for group in self._groups]
        asking, asked = zip(*sizes, strict=True)
        parts = (
            query.index_select(0, self._queries).split(asking),
            key.index_select(0, self._keys).split(asked),
            value.index_select(0, self._keys).split(asked),
        )
        results = [
            group.attend(*states, **settings) for group, *states in zip(self._groups, *parts, strict=True)
        ]
        return (torch.cat(results) if results[1:] else results[0]).index_select(0, self._results)

    def _lay_out_attention(self, starts: list[int], is_causal: bool) -> None:
        """Group rows of like length. Attention pads those, which is cheaper than a call for each row."""
        unshared = [
            (start, places) for start, places in zip(starts, self.places, strict=True) if places[start:]
        ]
        queries: list[int] = []
        keys: list[int] = []
        results = [0] * len(self.tokens)
        self._groups = []
        lengths = [len(places) for _, places in unshared]
        for members in by_length(lengths, sys.maxsize, None, ATTENTION_PADDING):
            rows = [unshared[index] for index in members]
            group = _Group([start for start, _ in rows], [len(places) for _, places in rows], is_causal)
            asking, asked = group.widths
            for start, places in rows:
                for result, place in enumerate(places[start:], len(queries)):
                    results[place] = result
                queries += [*places[start:], *[0] * asking][:asking]
                keys += [*places, *[0] * asked][:asked]
            self._groups.append(group)
        self._queries, self._keys, self._results = map(torch.tensor, (queries, keys, results))


@dataclass(frozen=True)
class _Group:
    """Rows that attend in one call. Each asks from its start on, since it shares the tokens before that."""

    starts: list[int]
    lengths: list[int]
    is_causal: bool
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    @cached_property
    def widths(self) -> tuple[int, int]:
        """The padded numbers of a row's queries and keys."""
        return max(map(sub, self.lengths, self.starts)), max(self.lengths)

    def attend(self, *states: Tensor, window: int | None, dropout: float, scale: float | None) -> Tensor:
        query, key, value = (part.unflatten(0, (len(self.starts), -1)).transpose(1, 2) for part in states)
        asked = key.shape[2]
        repeats = query.shape[1] // key.shape[1]
        if asked <= SHORT_ROW:
            # The heads that share a key stand in line, so that no key is copied for them.
            in_line = (query.float() * (scale or query.shape[3] ** -0.5)).reshape(
                *key.shape[:2], -1, key.shape[3]
            )
            mask = self._mask(window)
            mask = mask.repeat(1, 1, repeats, 1) if mask.shape[2] > 1 and repeats > 1 else mask
            with torch.autocast("cpu", enabled=False):  # Some models' scores are too large for bf16's digits.
                result = unfused_attention(in_line, key.float(), value.float(), mask, dropout)
            result = result.view(query.shape).to(value.dtype)
        else:
            is_plain = not any(self.starts) and min(self.lengths) == asked <= (window or asked)
            masking = {"is_causal": self.is_causal} if is_plain else {"attn_mask": self._mask(window)}
            result = functional.scaled_dot_product_attention(
                query, key, value, dropout_p=dropout, scale=scale, enable_gqa=repeats > 1, **masking
            )
        return result.transpose(1, 2).flatten(0, 1)

    def _mask(self, window: int | None) -> Tensor:
        if window not in self.masks:
            asking, asked = self.widths
            last = torch.tensor(self.lengths)[:, None, None, None] - 1
            if self.is_causal:
                last = last.minimum(torch.tensor(self.starts).view_as(last) + torch.arange(asking)[:, None])
            distances = last - torch.arange(asked)
            self.masks[window] = torch.where(
                (distances >= 0) & (distances < (window or asked)), 0, -torch.inf
            )
        return self.masks[window]


def unfused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    """Attend by plain products. On a CPU, fused attention takes twice as long for short rows, or in bf16."""
    scores = query @ key.mT
    weights = (scores if bias is None else scores.add_(bias)).softmax(-1)
    return functional.dropout(weights, dropout, training=dropout > 0) @ value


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
