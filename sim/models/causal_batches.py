"""The two kinds of `Batch` in which a decoder-only model writes."""

import inspect
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from sim.models.base import Ids
from sim.models.editing import is_editing, prompts_at
from sim.models.generator import Prefill
from sim.models.kv_cache import KeyValueCache
from sim.models.packing import PASS_TOKENS, Places
from sim.models.row_attention import on_device

GUESSES = 4
"""How many tokens are guessed ahead. A pass over so few takes hardly longer than one over a single token."""


class PackedBatch:
    """An `OpenBatch` without padding. A row leaves it when it ends.

    A row that is alone guesses that it repeats its own text, and needs no pass for as long as that is right.

    Args:
        model: The model.
        most_tokens: Rows wait while its cache, which is padded to the longest, would hold more than this.
    """

    logits: Tensor

    def __init__(self, model: Any, most_tokens: int = sys.maxsize) -> None:
        self._model, self._most_tokens = model, most_tokens
        self._cache = KeyValueCache(model.device)
        self.rows: list[int] = []
        self.waiting: deque[tuple[int, Ids]] = deque()
        self._texts: dict[int, list[int]] = {}
        self._guessed: list[tuple[int, Tensor]] = []
        """The next tokens that the only row may get, each with the logits that would follow it."""

    def advance(self, tokens: Mapping[int, int]) -> None:
        self._texts = {row: self._texts[row] for row in tokens}
        for row, token in tokens.items():
            self._texts[row].append(token)
        is_alone = len(tokens) == 1 and not self.waiting
        if is_alone and self._guessed and self._guessed[0][0] == tokens[self.rows[0]]:
            _, self.logits = self._guessed.pop(0)
            self._cache.confirm()
            return

        staying = [place for place, row in enumerate(self.rows) if row in tokens]
        rows = [self.rows[place] for place in self._cache.keep(staying)]
        joining = self._admitted()
        guesses = self._guesses(self._texts[rows[0]]) if is_alone else []
        inputs, prompts, lasts = self._cache.inputs(
            [*(tokens[row] for row in rows), *guesses], list(joining.values()), shares=not is_editing()
        )
        self.rows = [*rows, *joining]
        self._texts |= {row: list(prompt) for row, prompt in joining.items()}
        logits, _ = logits_at(self._model, inputs, prompts, lasts)
        self.logits = logits[: len(self.rows)]
        self._guessed = list(zip(guesses, logits[len(self.rows) :, None], strict=True))

    def _guesses(self, text: list[int]) -> list[int]:
        """Return what followed the text's last few tokens, where it last had those."""
        count = min(GUESSES, self._model.config.max_position_embeddings - len(text))
        for size in (3, 2, 1):
            for end in range(len(text) - 1, size - 1, -1):
                if text[end - size : end] == text[-size:]:
                    return text[end : end + max(count, 0)]
        return []

    def _admitted(self) -> dict[int, Ids]:
        """Take as many rows out of the queue as fit in one pass, and in the cache."""
        joining: dict[int, Ids] = {}
        lengths, tokens = list(self._cache.lengths), 0
        while self.waiting:
            row, prompt = self.waiting[0]
            tokens += len(prompt)
            lengths.append(len(prompt))
            if joining and tokens > PASS_TOKENS:
                break
            if len(lengths) > 1 and len(lengths) * max(lengths) > self._most_tokens:
                break
            joining[row] = prompt
            self.waiting.popleft()
        return joining


class PaddedBatch:
    """A `Batch` in the model's own kind of cache. Not every kind can drop a row, so ended rows stay."""

    waiting = ()

    def __init__(self, model: Any, prefill: Prefill, padding: int, rope_switch: int | None) -> None:
        self._model = model
        self._padding = padding
        self._rope_switch = rope_switch
        self._accepted = inspect.signature(model.forward).parameters
        self._tokens, self._mask = prefill
        self.rows = list(range(len(self._mask)))
        self._forward(cache=None)

    def advance(self, tokens: Mapping[int, int]) -> None:
        column = self._tokens.new_tensor([[tokens.get(row, self._padding)] for row in self.rows])
        self._tokens = torch.cat([self._tokens, column], dim=1)
        self._mask = pad(self._mask, (0, 1), value=1)
        # LongRoPE rotates all of a row otherwise once it is long, which makes its cache stale.
        is_stale = self._rope_switch is not None and self._rope_switch + 1 in self._mask.sum(1).tolist()
        self._forward(None if is_stale else self._cache)

    def _forward(self, cache: Any) -> None:
        optional = {"position_ids": (self._mask.cumsum(1) - 1).clamp(min=0), "logits_to_keep": 1}
        inputs = self._model.prepare_inputs_for_generation(
            self._tokens,
            next_sequence_length=None if cache is None else 1,
            is_first_iteration=cache is None,
            cache=cache,
            attention_mask=self._mask,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        result = self._model(**inputs)
        self._cache = result.get("cache")
        self.logits: Tensor = result.logits[:, -1]
        if suppressed := self._model.generation_config.suppress_tokens:
            self.logits[:, suppressed] = -torch.inf


def logits_at(
    model: Any, inputs: dict[str, Any], prompts: Places, wanted: list[int]
) -> tuple[Tensor, Tensor]:
    """Make a pass, and return the logits at the `wanted` places and the last states of all tokens."""
    states: list[Tensor] = []
    index = on_device(wanted, model.device)

    def wanted_only(_: Any, arguments: tuple[Tensor]) -> Tensor:
        states.append(arguments[0].flatten(0, 1))
        return states[0].index_select(0, index)[None]

    # The prompt's logits would cost more than the rest of a small model, and nothing reads them.
    with model.get_output_embeddings().register_forward_pre_hook(wanted_only), prompts_at(prompts):
        return model(**inputs, use_cache=False).logits[0], states[0]
