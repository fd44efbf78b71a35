"""f_0's answer to a query, with the hidden features that a serving policy reads."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from sim.models.decoding import Ids
from sim.models.generator import Generator
from sim.models.packing import shared_length
from strategies import Query

SENTENCE_END = re.compile(r"(?<=[.?!])\s+")


def draft(
    generator: Generator,
    prompt_ids: Callable[..., Ids],
    base_model: Any,
    queries: Sequence[Query],
    probe: str | None,
) -> list[tuple[str, Tensor]]:
    """Return f_0's answer and features for each of a batch of queries.

    Saved policies rest on these features: a change to them needs a new policy format.
    """
    prompts = [prompt_ids(query.question, query.context) for query in queries]
    with generator.inferring(base_model):
        reading = generator.read(base_model, prompts)
        answers = list(map(generator.decode, generator.write(base_model, reading)))
        states, start = generator.hidden(base_model, reading)
        pooled = [
            _pooled(_unit(own), prompt, prompt_ids("", query.context))
            for own, prompt, query in zip(states, prompts, queries, strict=True)
        ]
        parts = [torch.stack(pooled), _unit(start)]
        if probe:
            probes = [
                _ends(
                    prompt_ids(query.question, _evidence(query, answer), probe),
                    generator.config.max_input_tokens,
                )
                for query, answer in zip(queries, answers, strict=True)
            ]
            parts.append(_unit(generator.hidden(base_model, generator.read(base_model, probes))[1]))
    return list(zip(answers, torch.cat(parts, dim=1).cpu(), strict=True))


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
    return torch.cat([sums[0] / length, sums[1] / length, _unit(sums[2])])


def _evidence(query: Query, answer: str) -> str:
    """Return the sentence with the answer; of several or none, that with most of the question's words."""
    words = set(query.question.casefold().split())

    def fit(sentence: str) -> tuple[bool, int]:
        return answer.casefold() in sentence.casefold(), len(words & set(sentence.casefold().split()))

    return max(SENTENCE_END.split(query.context), key=fit)


def _ends(prompt: Ids, limit: int) -> Ids:
    """Cut the middle out of a prompt that is too long, since its last tokens ask for the answer."""
    return (
        prompt
        if len(prompt) <= limit
        else (*prompt[: limit - limit // 2], *prompt[len(prompt) - limit // 2 :])
    )


def _unit(states: Tensor) -> Tensor:
    return rms_norm(states.float(), states.shape[-1:])
