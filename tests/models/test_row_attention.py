"""What is asked of FlashAttention, against its definition. `make gpu-check` runs the kernel itself."""

from itertools import pairwise
from random import Random
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from sim.models import row_attention
from sim.models.packing import Packed
from sim.models.row_attention import FlashAttention


def flash_attention(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, _, is_causal, __, scale, **window):
    """A row's last query stands at its last key, and sees the window's keys to the left and the right."""
    assert (cu_seq_q.diff().max(), cu_seq_k.diff().max()) == (max_q, max_k)
    assert (cu_seq_q[-1], cu_seq_k[-1]) == (len(query), len(key))
    left, right = window.get("window_size_left", max_k), 0 if is_causal else max_k
    results = []
    for asking, asked in zip(pairwise(cu_seq_q.tolist()), pairwise(cu_seq_k.tolist()), strict=True):
        states = query[slice(*asking)], key[slice(*asked)], value[slice(*asked)]
        ahead = torch.arange(-len(states[1]), 0) - torch.arange(-len(states[0]), 0)[:, None]
        mask = (-left <= ahead) & (ahead <= right)
        heads_first = (part.transpose(0, 1) for part in states)
        results.append(
            scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True).transpose(0, 1)
        )
    return torch.cat(results), None


@pytest.mark.parametrize("is_flash", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_each_row_attends_as_it_would_alone(monkeypatch, seed, is_flash):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_attention)
    monkeypatch.setattr(FlashAttention, "suits", lambda *_: is_flash)
    rng, is_causal = Random(seed), seed % 4 > 0
    known, *rows = (tuple(rng.choices(range(2), k=rng.randint(1, 9))) for _ in range(9))
    known, window = (known, rng.choice([None, 3])) if is_causal else ((), None)
    packed = Packed(rows, is_causal, torch.device("cpu"), shares=is_causal, known=known)
    query = torch.randn(len(packed.tokens), 4, 8)
    key, value = torch.randn(2, len(packed.tokens) + len(known), 2, 8)
    found = packed.attend(None, query, key, value, window=window, dropout=0.0, scale=0.3)

    tokens = [*packed.tokens, *known]
    for row, places in zip(rows, packed.places, strict=True):
        assert tuple(tokens[place] for place in places) == row and places[-1] < len(query)
        for end, place in enumerate(places, 1):
            if place < len(query):
                seen = places[max(0, end - (window or end)) : end] if is_causal else places
                keys, values = (part[seen].repeat_interleave(2, dim=1) for part in (key, value))
                weights = (0.3 * (keys * query[place]).sum(2)).softmax(0)
                torch.testing.assert_close(found[place], (weights[..., None] * values).sum(0))


def test_a_second_derivative_does_without_flash_attention(monkeypatch):
    monkeypatch.setattr(row_attention, "_has_flash_kernel", lambda: True)
    value = SimpleNamespace(shape=(9, 2, 64), dtype=torch.bfloat16, device=torch.device("cuda"))
    assert FlashAttention.suits(value)
    with sdpa_kernel(SDPBackend.MATH):
        assert not FlashAttention.suits(value)
