"""The keys and values of the rows that a packed decoder-only model is answering."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from sim.models.base import Ids
from sim.models.packing import Packed, flat, model_inputs
from sim.models.row_attention import on_device

SPARE_TOKENS = 32
"""The cache grows by so many tokens at a time, where transformers' own is copied at every token."""
SPARE_ROWS = 4


class KeyValueCache:
    """For each layer, a tensor of rows × (key, value) × heads × tokens × width.

    One pass reads the prompts of rows that join, and a further token of each row that is there already.

    Args:
        device: Where the model is.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._layers: dict[nn.Module, Tensor] = {}
        self.lengths: list[int] = []
        """How many tokens each row has."""
        self._last_prompt: Ids = ()
        self._of_last_prompt: dict[nn.Module, Tensor] = {}
        """Its keys and values, token by token. A later prompt takes over whatever it begins with alike."""

    def keep(self, rows: Sequence[int]) -> list[int]:
        """Drop all other rows, and return `rows` in their new order. The last ones fill the gaps."""
        staying = set(rows)
        moving = [row for row in rows if row >= len(rows)]
        order = [row if row in staying else moving.pop() for row in range(len(rows))]
        for place, row in enumerate(order):
            if place != row:
                for cached in self._layers.values():
                    cached[place] = cached[row]
        self.lengths = [self.lengths[row] for row in order]
        return order

    def inputs(
        self, tokens: Sequence[int], prompts: Sequence[Ids], shares: bool
    ) -> tuple[dict[str, Any], list[Sequence[int]], list[int]]:
        """Lay out a pass, whose sequence has the prompts first.

        Args:
            tokens: The next token of each row. For an only row, guesses at later ones may follow it. They
                are stored too, and count once `confirm` is called for each.
            prompts: Those of the rows that join, which come after the others from then on.
            shares: Whether what prompts begin with alike is computed only once.

        Returns:
            The model's arguments, the places of each prompt, and those of `tokens` and each prompt's last.
        """
        device, self._old_rows = self._device, len(self.lengths)
        guesses = range(1, len(tokens) - self._old_rows + 1)
        rows = [*range(self._old_rows), *(0 for _ in guesses)]
        positions = [*self.lengths, *(self.lengths[0] + ahead for ahead in guesses)]
        self._kept_tokens, self._longest = max(self.lengths, default=0), max(positions, default=0) + 1
        self.lengths = [*(length + 1 for length in self.lengths), *map(len, prompts)]
        self._rows, self._positions = on_device(rows, device), on_device(positions, device)
        self._masks: dict[int | None, Tensor | None] = {}
        self._is_ragged = len(set(positions)) > 1

        known = self._last_prompt if shares else ()
        self._joining = joining = Packed(prompts, is_causal=True, device=device, shares=shares, known=known)
        if prompts:
            self._last_prompt, self._last_length = prompts[-1] if shares else (), len(prompts[-1])
            self._sources = on_device(flat(joining.places), device)
            rows = [row for row, prompt in enumerate(prompts, self._old_rows) for _ in prompt]
            self._targets = (
                on_device(rows, device),
                on_device(flat([range(len(ids)) for ids in prompts]), device),
            )
        start = len(joining.tokens)
        lasts = [*range(start, start + len(tokens)), *(places[-1] for places in joining.places)]
        inputs = model_inputs([*joining.tokens, *tokens], [*joining.positions, *positions], self, device)
        return inputs, joining.places, lasts

    def confirm(self) -> None:
        """Count the next guess as a token of the only row."""
        self.lengths[0] += 1

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """Store the pass's keys and values, and return its attention. All are tokens × heads × width."""
        states = torch.stack([key.to(value.dtype), value], dim=1)
        self._make_room(layer, states)
        start = len(self._joining.tokens)
        if not start:
            return self._extend(layer, query, states, **settings)
        joined = self._join(layer, query[:start], states[:start], **settings)
        if not self._old_rows:
            return joined
        return torch.cat([joined, self._extend(layer, query[start:], states[start:], **settings)])

    def _join(self, layer: nn.Module, query: Tensor, states: Tensor, **settings: Any) -> Tensor:
        if layer in self._of_last_prompt:
            states = torch.cat([states, self._of_last_prompt[layer]])
        by_row = states.index_select(0, self._sources)
        rows, positions = self._targets
        self._layers[layer][self._old_rows : len(self.lengths)] = (
            0  # No mask would hide an earlier row's NaN.
        )
        self._layers[layer][rows, :, :, positions] = by_row
        self._of_last_prompt[layer] = by_row[-self._last_length :].clone()
        return self._joining.attend(layer, query, *states.unbind(1), **settings)

    def _extend(
        self,
        layer: nn.Module,
        query: Tensor,
        states: Tensor,
        window: int | None,
        dropout: float,
        scale: float | None,
    ) -> Tensor:
        cached = self._layers[layer]
        cached[self._rows, :, :, self._positions] = states
        by_token = cached[: self._old_rows, :, :, : self._longest].expand(len(query), -1, -1, -1, -1)
        keys, values = by_token.unbind(1)
        # The heads that share a key stand in the place of its tokens, so that no key is copied for them.
        grouped = query.unflatten(1, (keys.shape[1], -1))
        result = scaled_dot_product_attention(grouped, keys, values, self._mask(window), dropout, scale=scale)
        return result.flatten(1, 2)

    def _mask(self, window: int | None) -> Tensor | None:
        if window not in self._masks and (window or self._is_ragged):
            distances = self._positions[:, None, None, None] - torch.arange(
                self._longest, device=self._device
            )
            self._masks[window] = (distances >= 0) & (distances < (window or self._longest))
        return self._masks.get(window)

    def _make_room(self, layer: nn.Module, states: Tensor) -> None:
        old = self._layers.get(layer)
        rows, tokens = len(self.lengths), max(self._longest, *self.lengths)
        if old is not None and rows <= len(old) and tokens <= old.shape[3]:
            return
        _, pair, heads, width = states.shape
        new = states.new_zeros(rows + SPARE_ROWS, pair, heads, tokens + SPARE_TOKENS, width)
        if old is not None:
            kept = slice(self._old_rows), slice(None), slice(None), slice(self._kept_tokens)
            new[kept] = old[kept]
        self._layers[layer] = new
