"""A version: weights, responders and a task's state, which answer together and never change."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cluster.errors import TrainingError
from cluster.rank import SavedResponder, save_responder
from cluster.training.task import without_features
from sim.core.samples import Sample
from sim.models.continuous import write_at_once
from sim.tasks.base import Task
from strategies import Answer, Example, Output, Query, Responder
from strategies.encodings import Encodings
from strategies.responder import Edit

T = TypeVar("T")
LOSS_TOKENS = 2048
"""The most tokens in a pass for losses, which keeps the logits of every answer's token."""
CERTAIN = 1e9
"""The size of the margin of an answer that was given without one. No threshold changes such an answer."""


@dataclass(frozen=True, eq=False)
class Version:
    """A model as it serves. It does not know whether it is live."""

    task: Task
    module: Any
    """The torch module with its weights, or None if the model has none."""
    batch_tokens: int
    number: int = 0
    responders: Sequence[SavedResponder] = ()
    """Each stands in front of those before it."""
    base_model: Any = None
    """f_0, if a responder needs it."""

    @classmethod
    def initial(cls, task: Task, device: str, batch_tokens: int) -> Self:
        """Load f_0 as version 0."""
        return cls(task, task.language_model.load_to_serve(device), batch_tokens)

    def successor(
        self,
        weights: Iterable[tuple[str, np.ndarray | Tensor]],
        responders: Sequence[SavedResponder],
        task_state: Any = None,
    ) -> Self:
        """Return the next version. It shares with this one the tensors that are not in `weights`."""
        is_changed = self.module is not None and (weights or task_state is not None)
        module = _with_weights(self.module, weights) if is_changed else self.module
        if task_state is not None:
            self.task.language_model.load_state(module, task_state)
        version = replace(self, module=module, number=self.number + 1, responders=responders)
        if version.base_model is None and version.needs_base_model:
            first = self.task.pretrained.load_to_serve(
                str(module.device), adapted=False, beside=self.module.named_parameters()
            )
            return replace(version, base_model=first)
        return version

    def twin(self, task: Task) -> Self:
        """Return it with another copy of its task, and modules of its own around the same tensors.

        Responders put hooks on modules, and tokenizers keep settings, so two threads cannot share either.
        """
        module, base_model = (
            None if original is None else _with_weights(original, ())
            for original in (self.module, self.base_model)
        )
        return replace(self, task=task, module=module, base_model=base_model)

    def has_weights_of(self, other: "Version") -> bool:
        """Tell whether its module holds the very tensors of the other's, and the same state."""
        if self.module is other.module:
            return True
        state = self.task.language_model.state
        same_tensors = all(map(is_, self.module.parameters(), other.module.parameters()))
        return same_tensors and state(self.module) == state(other.module)

    @property
    def needs_base_model(self) -> bool:
        """Whether a responder asks f_0."""
        return any(responder.needs_base_model for responder in self.loaded_responders)

    @property
    def can_stream(self) -> bool:
        """Whether what the model writes is what the user gets, since no responder changes it afterwards."""
        return all(responder.passes_answers_on for responder in self.loaded_responders)

    def without(self, query: Query) -> Self | None:
        """Return this version less what its responders hold for `query`, or None if that is nothing."""
        kept = [responder.without(query) for responder in self.loaded_responders]
        is_same = all(new is old for new, old in zip(kept, self.loaded_responders, strict=True))
        return None if is_same else replace(self, responders=list(map(save_responder, kept)))

    def answer(self, queries: Sequence[Query], margins: bool = False) -> list[tuple[Answer, float]]:
        """Return each query's answer, and the seconds that its batch took."""
        stack, model = _Stack(self, self.loaded_responders, margins), self.task.language_model

        def of_batch(batch: list[Query]) -> list[tuple[Answer, float]]:
            started = time.perf_counter() + model.seconds_saved
            answers = [
                self._with_margin(answer) if margins else _without_margin(answer)
                for answer in stack.answer(batch)
            ]
            seconds = time.perf_counter() + model.seconds_saved - started
            return [(answer, seconds) for answer in answers]

        return self.in_batches(queries, of_batch)

    def in_batches(self, queries: Sequence[Query], compute: Callable[[list[Query]], list[T]]) -> list[T]:
        """Return a result for each query, computed in batches of at most `batch_tokens`."""
        return self.task.language_model.in_batches(
            queries, lambda query: len(self.task.prompt_for(query)), self.batch_tokens, compute, self.module
        )

    def losses(self, rows: Sequence[Example]) -> list[float]:
        """Return the mean loss of each row's answer under the weights, without any responder."""
        return self.measure(rows, lambda _, output: float(output.token_losses.mean()))

    def measure(self, rows: Sequence[Example], read: Callable[[Example, Output], T]) -> list[T]:
        """Return what `read` makes of each row's teacher-forced pass through the weights."""

        def of_batch(batch: list[Example]) -> list[T]:
            with self.task.pretrained.inferring(self.module), without_features():
                outputs = self.task.outputs(self.module, batch, 0.0)
            return list(map(read, batch, outputs))

        tokens = min(self.batch_tokens, LOSS_TOKENS)
        return self.task.pretrained.in_batches(
            rows, self.task.pretrained.length, tokens, of_batch, self.module
        )

    @cached_property
    def loaded_responders(self) -> list[Responder]:
        """Its responders, made from their states."""
        return [kind.from_state(state.attributes(state.tree)) for kind, state in self.responders]

    def _with_margin(self, answer: Answer) -> Answer:
        abstains = self.task.judge.abstains(answer.text)
        if answer.margin is None:
            answer = replace(answer, margin=CERTAIN if abstains else -CERTAIN)
        return answer if abstains else replace(answer, other=answer.text)


@dataclass(frozen=True)
class _Stack:
    """A version's weights under some of its responders. It is the `ServedModel` of the next responder."""

    version: Version
    responders: Sequence[Responder]
    needs_margins: bool

    @property
    def module(self) -> nn.Module:
        write_at_once()
        return self.version.module

    @property
    def abstention(self) -> str:
        return self.version.task.config.model.abstention

    def abstains(self, text: str) -> bool:
        return self.version.task.judge.abstains(text)

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        return self.version.task.auxiliary_models.embeddings(texts, encoder)

    def encoder_reads(self, text: str, encoder: str) -> bool:
        return self.version.task.auxiliary_models.encoder_reads(text, encoder)

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        return self.version.task.auxiliary_models.entailment(pairs, verifier)

    def prompt_tokens(self, query: Query) -> int:
        return len(self.version.task.prompt_for(query))

    def reads_whole(self, query: Query) -> bool:
        task = self.version.task
        if tokenizer := task.language_model.tokenizer:
            ids = tokenizer(f"{query.question} {query.context}", add_special_tokens=False, verbose=False)
            if tokenizer.unk_token_id in ids["input_ids"]:
                return False
        sample = Sample(query.question, query.context, chat=query.chat, judged=False)
        return not (query.uncut or task.truncate_live(sample).shortened)

    def editing(self, depth: float, edit: Edit) -> AbstractContextManager[None]:
        return self.version.task.pretrained.editing(self.module, depth, edit)

    def answer(self, queries: Sequence[Query], margins: bool = True) -> list[Answer]:
        margins = margins and self.needs_margins
        if not queries:
            return []
        if self.responders:
            *beneath, outermost = self.responders
            return _checked(
                outermost.respond(queries, _Stack(self.version, beneath, margins)), queries, outermost
            )
        if not any(query.shots for query in queries):
            # In one batch and in order, since a responder's hook may go by the row.
            return self._ask_model(queries, margins)
        answers = self.version.in_batches(queries, lambda batch: self._ask_model(batch, margins))
        added = [
            self.prompt_tokens(query) - self.prompt_tokens(replace(query, shots=())) for query in queries
        ]
        return [replace(answer, added_tokens=tokens) for answer, tokens in zip(answers, added, strict=True)]

    def _ask_model(self, queries: Sequence[Query], margins: bool) -> list[Answer]:
        task = self.version.task
        with task.language_model.inferring(self.version.module):
            return _checked(task.answer(self.version.module, queries, margins), queries, task)

    def drafts(self, queries: Sequence[Query], probe: str | None = None) -> list[tuple[str, Tensor]]:
        from sim.models.probing import (
            probed,  # The run's start overlaps transformers' import with other work.
        )

        task = self.version.task
        return probed(task.draft, task.pretrained, self._base_model, queries, probe)

    def encodings(self, queries: Sequence[Query]) -> Encodings:
        return self.version.task.encodings(self._base_model, queries, self.version.batch_tokens)

    @property
    def _base_model(self) -> Any:
        if self.version.base_model is None:
            raise TrainingError(
                "a responder that asks for `drafts` or `encodings` must set needs_base_model = True"
            )
        return self.version.base_model


def _without_margin(answer: Answer) -> Answer:
    return Answer(answer.text, loss=answer.loss, added_tokens=answer.added_tokens, tokens=answer.tokens)


def _checked(answers: list[Answer], queries: Sequence[Query], plugin: object) -> list[Answer]:
    """Return the answers that a responder or a task gave, or raise if they do not fit the queries."""
    have_texts = all(isinstance(getattr(answer, "text", None), str) for answer in answers)
    if len(answers) != len(queries) or not have_texts:
        raise TrainingError(f"{type(plugin).__name__} must give one answer, with a text, for each query")
    return answers


def _with_weights(module: nn.Module, weights: Iterable[tuple[str, np.ndarray | Tensor]]) -> nn.Module:
    """Return a copy of `module` that has these weights, in its dtypes, and that shares its other tensors."""
    tensors: dict[int, Tensor] = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    for name, values in weights:
        old = module.get_parameter(name)
        new = torch.asarray(values, dtype=old.dtype, device=old.device, copy=True)
        tensors[id(old)] = nn.Parameter(new.view(old.shape))
    return deepcopy(module, tensors)
