"""Generative question answering, whatever the kind of model."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sim.actors.messages import Doubt, Query
from sim.data.records import Flaw
from sim.tasks import drafting
from sim.tasks.base import ModelTask, padded, timed
from sim.tasks.decoding import Ids
from sim.tasks.scoring import Scorer, is_correct, normalise
from strategies import Draft, Example

IGNORED_LABEL = -100
MOST_SPELLINGS = 8
"""Of the abstention. A model that knows more is taken to have no other answer."""
Reading = tuple[Tensor, Tensor]
"""What a model makes of a batch of prompts before it answers, and their mask."""


class QA(ModelTask):
    @abstractmethod
    def _encode(self, prompt: str) -> tuple[int, ...]: ...

    @abstractmethod
    def answer_ids(self, answer: str) -> tuple[int, ...]:
        """With the token that ends it."""

    @abstractmethod
    def read(self, model: Any, prompts: Sequence[Ids]) -> Reading: ...

    @abstractmethod
    def write(self, model: Any, reading: Reading, banned: Sequence[Sequence[Ids]] = ()) -> list[list[int]]:
        """An answer for each row, which begins with none of that row's `banned` openings."""

    @abstractmethod
    def _write_in_lockstep(self, model: Any, prompts: Sequence[Ids]) -> list[list[int]]: ...

    @abstractmethod
    def _logits(self, model: Any, reading: Reading, answers: Sequence[Ids]) -> Tensor:
        """Rows × the longest answer's tokens × vocabulary."""

    @abstractmethod
    def hidden(self, model: Any, reading: Reading) -> tuple[list[Tensor], Tensor]:
        """The last layer's states of each prompt's tokens, and the middle layer's where an answer begins."""

    def prompt_ids(self, question: str, context: str, prompt: str | None = None) -> tuple[int, ...]:
        texts = {"question": self._as_text(question), "context": self._as_text(context)}
        return self._encode((prompt or self.config.prompt).format(**texts))

    @contextmanager
    def inferring(self, model: Any) -> Iterator[None]:
        with torch.no_grad(), self._in_precision(model):
            yield

    def draft(self, first: Any, queries: Sequence[Query], probe: str | None) -> list[tuple[str, Tensor]]:
        return drafting.draft(self, first, queries, probe)

    def drafts(
        self, first: Any, rows: Sequence[Example], probe: str | None, batch_tokens: int
    ) -> list[Draft]:
        def of_batch(batch: list[Example]) -> list[Draft]:
            found = self.draft(first, [Query(row.question, row.context) for row in batch], probe)
            return [
                Draft(features.clone(), self.is_right(answer, row))
                for (answer, features), row in zip(found, batch, strict=True)
            ]

        return self.in_batches(rows, self.length, batch_tokens, of_batch)

    def generate(self, model: Any, prompts: Sequence[Ids], lockstep: bool = False) -> list[str]:
        with self.inferring(model):
            if lockstep:
                return list(map(self.decode, self._write_in_lockstep(model, prompts)))
            return list(map(self.decode, self.write(model, self.read(model, prompts))))

    def weigh(self, model: Any, prompts: Sequence[Ids]) -> list[Doubt]:
        with self.inferring(model):
            reading = self.read(model, prompts)
            answers = self.write(model, reading)
            others = self._other_answers(model, reading, answers)
            abstention = self._log_p(model, reading, [self.answer_ids(self.config.abstention)] * len(prompts))
            margins = (abstention - self._log_p(model, reading, others)).tolist()
        return [
            Doubt(self.decode(answer), self.decode(other), margin)
            for answer, other, margin in zip(answers, others, margins, strict=True)
        ]

    def example(
        self, question: str, context: str, answers: Sequence[str], scorer: Scorer = "strict"
    ) -> Example:
        """Encode a question, with the first answer that the model can write as its target, if one is."""
        texts = answers or [self.config.abstention]
        target = next((text for text in texts if not self.flaw([text], scorer)), texts[0])
        inputs, targets = self.prompt_ids(question, context), self.answer_ids(target)
        return Example(inputs, targets, tuple(answers), (), question, context, scorer)

    def flaw(self, answers: Sequence[str], scorer: Scorer) -> Flaw | None:
        """Return why the model can write none of `answers`, or None if it can write one."""
        flaws: list[Flaw] = []
        for answer in answers:
            ids = self.answer_ids(answer)
            has_gap = self.tokenizer.unk_token_id in ids[:-1]
            if has_gap or not is_correct(self.decode(ids), [answer], self.config.abstention, scorer):
                flaws.append("unspellable")
            elif len(ids) > self.config.max_answer_tokens:
                flaws.append("too_long")
            else:
                return None
        return min(flaws, default=None)  # The one that a setting can mend.

    def is_right(self, prediction: str, row: Example) -> bool:
        return is_correct(prediction, row.answers, self.config.abstention, row.scorer)

    def spare_tokens(self, question: str, context: str) -> int:
        return self.config.max_input_tokens - len(self.prompt_ids(question, context))

    def can_say(self, answer: str) -> bool:
        return len(self.answer_ids(answer)) <= self.config.max_answer_tokens

    def abstains(self, text: str) -> bool:
        return normalise(text) == normalise(self.config.abstention)

    def decode(self, ids: Sequence[int]) -> str:
        """Return an answer's text, up to whatever the model's own settings stop at."""
        ids = self._to_end(ids)
        text = self.tokenizer.decode(
            ids[:-1] if ids and ids[-1] in self.stops else ids, skip_special_tokens=True
        )
        strings = self.own_generation.stop_strings or []
        for string in [strings] if isinstance(strings, str) else strings:
            text = text.partition(string)[0]
        return text.strip()

    def answer(self, model: Any, queries: Sequence[Query], batch_tokens: int) -> list[tuple[str, float]]:
        prompts = [self.prompt_ids(query.question, query.context) for query in queries]
        return self.in_batches(prompts, len, batch_tokens, timed(partial(self.generate, model)))

    def doubts(self, model: Any, queries: Sequence[Query], batch_tokens: int) -> list[Doubt]:
        prompts = [self.prompt_ids(query.question, query.context) for query in queries]
        return self.in_batches(prompts, len, batch_tokens, partial(self.weigh, model))

    def lesson(self, query: Query, answers: Sequence[str], scorer: Scorer) -> Example:
        return self.example(query.question, query.context, answers, scorer)

    def can_learn(self, row: Example) -> bool:
        return not self.flaw(row.answers, row.scorer)

    def correct(self, model: Any, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        return list(map(self.is_right, self.generate(model, [row.inputs for row in rows], lockstep), rows))

    def _other_answers(self, model: Any, reading: Reading, answers: Sequence[Ids]) -> list[Ids]:
        """Where an answer abstains, ban its first word piece and ask again, until it is no `Unanswerable`."""
        others = list(map(self._to_end, answers))
        banned: list[list[Ids]] = [[] for _ in answers]
        for _ in range(MOST_SPELLINGS):
            if not (rows := [row for row, ids in enumerate(others) if self.abstains(self.decode(ids))]):
                return others
            for row in rows:
                ids, special = others[row], self.tokenizer.all_special_ids
                banned[row].append(
                    ids[: next((n for n, token in enumerate(ids, 1) if token not in special), 1)]
                )
            written = self.write(model, (reading[0][rows], reading[1][rows]), [banned[row] for row in rows])
            for row, ids in zip(rows, written, strict=True):
                others[row] = self._to_end(ids)
        return [self.answer_ids("") if self.abstains(self.decode(ids)) else ids for ids in others]

    def _log_p(self, model: Any, reading: Reading, answers: Sequence[Ids]) -> Tensor:
        logits = self._logits(model, reading, answers).float()
        labels = padded(answers, IGNORED_LABEL, model)
        return -cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels).sum(1)

    def _to_end(self, ids: Ids) -> Ids:
        """Return an answer without the padding after the token that ends it."""
        return ids[: next((place for place in range(1, len(ids)) if self._is_over(ids[:place])), None)]

    def _is_over(self, ids: Ids) -> bool:
        """Tell whether the last token of `ids` ends the answer."""
        return ids[-1] in self.stops

    @property
    def stops(self) -> frozenset[int]:
        """The tokens that end an answer."""
        return self._own_stops

    @cached_property
    def _own_stops(self) -> frozenset[int]:
        """The tokenizer's end of text, and the tokens that the model's own settings stop at."""
        own = self.own_generation.eos_token_id
        listed = own if isinstance(own, list) else [own]
        return frozenset(token for token in (self.tokenizer.eos_token_id, *listed) if token is not None)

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
