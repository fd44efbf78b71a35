"""The formulas of benchmarks/costs/cost_model.py, against torch's own count."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import GPT2Config, GPT2LMHeadModel, T5Config, T5ForConditionalGeneration

from benchmarks.costs.cost_model import T5_SMALL, Shape


def test_the_cost_model_counts_what_torch_counts():
    with torch.device("meta"):
        t5 = T5ForConditionalGeneration(T5Config(decoder_start_token_id=0, attn_implementation="eager"))
    gpt2 = GPT2LMHeadModel(GPT2Config(n_embd=32, n_layer=2, n_head=2, attn_implementation="eager"))
    with FlopCounterMode(display=False) as counter:
        ids = torch.ones(1, 300, dtype=torch.long, device="meta")
        t5(input_ids=ids, decoder_input_ids=ids[:, :6], use_cache=False)
    assert counter.get_total_flops() == T5_SMALL.forward_flops(300, 6)
    assert t5.num_parameters() == pytest.approx(T5_SMALL.weights, rel=1e-3)
    with FlopCounterMode(display=False) as counter:
        gpt2(torch.ones(1, 36, dtype=torch.long), logits_to_keep=6)
    assert counter.get_total_flops() == Shape(32, 128, 0, 2, 2, 50257).forward_flops(30, 6)
