"""f_0's answer to a question, with the hidden features that a serving policy reads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sim.models.base import Ids
from sim.models.generator import Generator
from sim.models.packing import shared_length
from sim.models.probing import Drafts, unit


def draft(
    generator: Generator, base_model: Any, prompts: Sequence[Ids], without_questions: Sequence[Ids]
) -> Drafts:
    """Return f_0's answer and features for each prompt, given also that prompt with its question left out.

    Saved policies rest on these features: a change to them needs a new policy format.
    """
    with generator.inferring(base_model):
        prefill = generator.prefill(base_model, prompts)
        answers = [generator.decode(ids) for ids in generator.decode_tokens(base_model, prefill)]
        states, start = generator.hidden(base_model, prefill)
        pooled = [
            _pooled(unit(row), prompt, without_question)
            for row, prompt, without_question in zip(states, prompts, without_questions, strict=True)
        ]
        features = torch.cat([torch.stack(pooled), unit(start)], dim=1)
    return list(zip(answers, features.cpu(), strict=True))


def _pooled(states: Tensor, prompt: Ids, without_question: Ids) -> Tensor:
    """Pool `states` over the question, over its tokens that the rest of the prompt lacks, and that rest."""
    begin = shared_length(prompt, without_question)
    end = len(prompt) - shared_length(prompt[begin:][::-1], without_question[begin:][::-1])
    rest = {*prompt[:begin], *prompt[end:]}
    asked = torch.tensor([begin <= place < end for place in range(len(prompt))])
    unmatched = torch.tensor([token not in rest for token in prompt])
    length = max(end - begin, 1)
    masks = torch.stack([asked, unmatched, ~asked]).to(states, non_blocking=True)  # No wait for a GPU.
    sums = (masks.unsqueeze(2) * states).sum(1)
    return torch.cat([sums[0] / length, sums[1] / length, unit(sums[2])])
