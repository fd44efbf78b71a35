"""Greedy decoding for sequence-to-sequence models. Unlike in `generate`, a finished row leaves the batch."""

from typing import Any

import torch
from torch import Tensor


def decode_greedily(model: Any, encoder_outputs: Any, attention_mask: Tensor) -> list[list[int]]:
    settings, states, mask = model.generation_config, encoder_outputs.last_hidden_state, attention_mask
    answers: list[list[int]] = [[] for _ in states]
    unfinished, cache = answers, None
    tokens = torch.full((len(states),), model.config.decoder_start_token_id, device=states.device)
    for _ in range(settings.max_new_tokens):
        result = model(
            encoder_outputs=(states,),
            attention_mask=mask,
            decoder_input_ids=tokens[:, None],
            cache=cache,
            use_cache=True,
        )
        tokens, cache = result.logits[:, 0].argmax(1), result.cache
        for answer, token in zip(unfinished, tokens.tolist(), strict=True):
            answer.append(token)
        going = (tokens != settings.eos_token_id).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(tokens):
            cache.batch_select_indices(going)
            tokens, states, mask = tokens[going], states[going], mask[going]
            unfinished = [unfinished[index] for index in going.tolist()]
    return answers
