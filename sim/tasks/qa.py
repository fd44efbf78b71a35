"""Generative question answering, whatever the kind of model."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from sim.actors.messages import Query
from sim.tasks.base import ModelTask, in_batches, padded, timed
from sim.tasks.scoring import is_correct, normalise
from strategies import Example


class QA(ModelTask):
    @abstractmethod
    def prompt_ids(self, question: str, context: str) -> tuple[int, ...]: ...

    @abstractmethod
    def answer_ids(self, answer: str) -> tuple[int, ...]:
        """With the token that ends it."""

    @abstractmethod
    def _generate(self, model: Any, prompts: Sequence[Sequence[int]], lockstep: bool) -> list[list[int]]: ...

    def generate(self, model: Any, prompts: Sequence[Sequence[int]], lockstep: bool = False) -> list[str]:
        with torch.no_grad(), self._in_precision(model):
            return list(map(self.decode, self._generate(model, prompts, lockstep)))

    def example(self, question: str, context: str, answers: Sequence[str]) -> Example:
        target = answers[0] if answers else self.config.abstention
        targets = self.answer_ids(target)[: self.config.max_answer_tokens]
        return Example(self.prompt_ids(question, context), targets, tuple(answers))

    def spare_tokens(self, question: str, context: str) -> int:
        return self.config.max_input_tokens - len(self.prompt_ids(question, context))

    def can_say(self, answer: str) -> bool:
        return len(self.answer_ids(answer)) <= self.config.max_answer_tokens

    def abstains(self, text: str) -> bool:
        return normalise(text) == normalise(self.config.abstention)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()

    def answer(self, model: Any, queries: Sequence[Query], batch_tokens: int) -> list[tuple[str, float]]:
        prompts = [self.prompt_ids(query.question, query.context) for query in queries]
        return in_batches(prompts, len, batch_tokens, timed(partial(self.generate, model)))

    def lesson(self, query: Query, answers: Sequence[str]) -> Example:
        return self.example(query.question, query.context, answers)

    def correct(self, model: Any, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        predictions = self.generate(model, [row.inputs for row in rows], lockstep)
        abstention = self.config.abstention
        return [
            is_correct(text, row.answers, abstention) for text, row in zip(predictions, rows, strict=True)
        ]

    def _prompt(self, question: str, context: str) -> str:
        return self.config.prompt.format(question=self._as_text(question), context=self._as_text(context))

    def _as_text(self, text: str) -> str:
        """With a space in each special token, so that a user's `</s>` or `<|im_end|>` ends nothing."""
        return self._special_tokens.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    @cached_property
    def _special_tokens(self) -> re.Pattern[str]:
        tokens = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, tokens)) or "(?!)")

    def _inputs(self, rows: Sequence[Sequence[int]], model: Any, side: str = "right") -> dict[str, Tensor]:
        return {
            "input_ids": padded(rows, self.tokenizer.pad_token_id, model, side),
            "attention_mask": padded([[1] * len(row) for row in rows], 0, model, side),
        }
