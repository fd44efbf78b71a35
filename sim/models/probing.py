"""Probes: a second prompt about a draft answer, whose hidden features a serving policy reads too."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from sim.models.base import Ids, LanguageModel
from sim.models.generator import Generator
from strategies import Query

SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
Drafts = list[tuple[str, Tensor]]


def probed(
    draft: Callable[[Any, Sequence[Query]], Drafts],
    model: LanguageModel,
    module: Any,
    queries: Sequence[Query],
    probe: str | None,
) -> Drafts:
    """Return each query's draft, with any probe's features after its own.

    Saved policies rest on these features: a change to them needs a new policy format.

    Args:
        draft: A task's function from the module and queries to their answers and features.
        model: The model that has loaded `module`.
        module: f_0.
        queries: The queries.
        probe: A prompt with `{question}` and `{context}`, which gets the sentence of the draft's answer.
    """
    drafts = draft(module, queries)
    if not probe:
        return drafts
    texts = [
        probe.format(question=model.escape(query.question), context=model.escape(evidence(query, answer)))
        for query, (answer, _) in zip(queries, drafts, strict=True)
    ]
    if isinstance(model, Generator):
        prompts = [without_middle(model.prompt_ids(text), model.config.max_input_tokens) for text in texts]
        with model.inferring(module):
            added = list(unit(model.hidden(module, model.prefill(module, prompts))[1]).cpu())
    else:  # It has no prompts, and reads the probe as it would any input.
        added = [features for _, features in draft(module, [Query(text) for text in texts])]
    return [(answer, torch.cat([first, more])) for (answer, first), more in zip(drafts, added, strict=True)]


def evidence(query: Query, answer: str) -> str:
    """Return the sentence with the answer; of several or none, that with most of the question's words."""
    words = set(query.question.casefold().split())

    def relevance(sentence: str) -> tuple[bool, int]:
        return answer.casefold() in sentence.casefold(), len(words & set(sentence.casefold().split()))

    return max(SENTENCE_END.split(query.context), key=relevance)


def without_middle(prompt: Ids, limit: int) -> Ids:
    """Cut the middle out of a prompt that is too long, since its last tokens ask for the answer."""
    if len(prompt) <= limit:
        return prompt
    return *prompt[: limit - limit // 2], *prompt[len(prompt) - limit // 2 :]


def unit(states: Tensor) -> Tensor:
    """Return each vector of `states`, scaled to a root mean square of 1."""
    return rms_norm(states.float(), states.shape[-1:])
