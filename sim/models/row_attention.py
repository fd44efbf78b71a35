"""Attention over rows that lie in one sequence, in which each row attends to itself alone.

All states are tokens × heads × width.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate, chain
from operator import sub
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cluster.training.passes import by_length

ATTENTION_PADDING = {"cpu": 128, "cuda": 4096}
"""Tokens of padding in one call of attention, beyond which another call is cheaper."""
SHORT_ROW = 256
"""Up to this length, `unfused_attention` is a CPU's fastest, and its memory is small."""
WIDEST_FLASH_HEAD = 256


class Row(NamedTuple):
    """A row of a sequence. It asks from `start` on, since it shares the tokens before that with another."""

    start: int
    places: Sequence[int]
    """Where each of its tokens lies among the keys."""


def on_device(numbers: Sequence[Any], device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """Return whole numbers as a tensor on `device`, without waiting for the work that a GPU has queued."""
    return torch.tensor(numbers, dtype=dtype).to(device, non_blocking=True)


class FlashAttention:
    """All rows in one call of FlashAttention, which needs no padding, but a GPU and bf16.

    Args:
        rows: The rows, whose own tokens follow one another from the sequence's start.
        tokens: The sequence's length. What the rows leave of it is filling, whose results nothing reads.
        is_causal: Whether a token sees only those before it.
        device: Where the states are.
    """

    def __init__(self, rows: Sequence[Row], tokens: int, is_causal: bool, device: torch.device) -> None:
        filled = rows[-1].places[-1] + 1
        if filled < tokens:
            rows = [*rows, Row(0, range(filled, tokens))]
        asking = [len(row.places) - row.start for row in rows]
        asked = [len(row.places) for row in rows]
        ends = [on_device([0, *accumulate(lengths)], device, torch.int32) for lengths in (asking, asked)]
        self._lengths = *ends, max(asking), max(asked)
        self._is_causal = is_causal
        self._tokens = tokens
        shares = any(row.start for row in rows)
        self._keys = on_device(list(chain(*(row.places for row in rows))), device) if shares else None

    @staticmethod
    def suits(value: Tensor) -> bool:
        """Tell whether it can attend to such values."""
        width = value.shape[2]
        fits = value.dtype == torch.bfloat16 and width % 8 == 0 and width <= WIDEST_FLASH_HEAD
        is_allowed = torch.backends.cuda.flash_sdp_enabled()  # A second derivative turns it off.
        return fits and is_allowed and value.device.type == "cuda" and _has_flash_kernel()

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        window: int | None,
        dropout: float,
        scale: float | None,
    ) -> Tensor:
        """Return each token's attention within its row."""
        query, key = query.to(value.dtype), key.to(value.dtype)
        if self._keys is not None:
            key, value = key.index_select(0, self._keys), value.index_select(0, self._keys)
        elif len(key) > self._tokens:  # Those of an earlier prompt, which no row shares.
            key, value = key[: self._tokens], value[: self._tokens]
        sliding = {"window_size_left": window - 1, "window_size_right": 0} if window else {}
        # The public `varlen_attn` wraps this in Python, which costs a tenth of a step.
        result, *_ = torch.ops.aten._flash_attention_forward(
            query, key, value, *self._lengths, dropout, self._is_causal, False, scale=scale, **sliding
        )
        return result


@cache
def _has_flash_kernel() -> bool:
    is_nvidia = torch.version.hip is None
    return (
        is_nvidia
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability() >= (8, 0)
    )


class GroupedAttention:
    """Rows of like length in one call, which pads them. That is cheaper than a call for each row.

    Its arguments are those of `FlashAttention`.
    """

    def __init__(self, rows: Sequence[Row], tokens: int, is_causal: bool, device: torch.device) -> None:
        queries: list[int] = []
        keys: list[int] = []
        results = [0] * tokens
        self._groups = []
        lengths = [len(row.places) for row in rows]
        for members in by_length(lengths, sys.maxsize, None, ATTENTION_PADDING[device.type]):
            alike = [rows[index] for index in members]
            group = _Group(
                [row.start for row in alike], [len(row.places) for row in alike], is_causal, device
            )
            asking, asked = group.widths
            for start, places in alike:
                for result, place in enumerate(places[start:], len(queries)):
                    results[place] = result
                queries += [*places[start:], *[0] * asking][:asking]
                keys += [*places, *[0] * asked][:asked]
            self._groups.append(group)
        self._queries, self._keys = on_device(queries, device), on_device(keys, device)
        self._results = on_device(results, device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """Return each token's attention within its row."""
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


@dataclass(frozen=True)
class _Group:
    """Rows that attend in one call. Each asks from its start on, since it shares the tokens before that."""

    starts: list[int]
    lengths: list[int]
    is_causal: bool
    device: torch.device
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    @cached_property
    def widths(self) -> tuple[int, int]:
        """The padded numbers of a row's queries and keys."""
        return max(map(sub, self.lengths, self.starts)), max(self.lengths)

    def attend(self, *states: Tensor, window: int | None, dropout: float, scale: float | None) -> Tensor:
        query, key, value = (part.unflatten(0, (len(self.starts), -1)).transpose(1, 2) for part in states)
        asked = key.shape[2]
        repeats = query.shape[1] // key.shape[1]
        if asked <= SHORT_ROW and self.device.type == "cpu":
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
            mask = torch.where((distances >= 0) & (distances < (window or asked)), 0, -torch.inf)
            self.masks[window] = mask.to(self.device, non_blocking=True)
        return self.masks[window]


def unfused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    """Attend by plain products. On a CPU, fused attention takes twice as long for short rows, or in bf16."""
    scores = query @ key.mT
    weights = (scores if bias is None else scores.add_(bias)).softmax(-1)
    return functional.dropout(weights, dropout, training=dropout > 0) @ value
