"""A local model that writes text, whether it is a sequence-to-sequence or a decoder-only one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy

from cluster.training import collectives
from sim.core.indentation import trimmed
from sim.core.samples import Flaw
from sim.models.anatomy import usable_positions
from sim.models.base import Generation, Ids, Prompt, Request
from sim.models.continuous import written_ahead
from sim.models.conversations import truncated_ids
from sim.models.decoding import Batch, Hypothesis, decode_steps
from sim.models.generation_settings import exported_settings, stored_settings
from sim.models.pretrained import ModelFiles, Pretrained, padded
from strategies import Answer
from strategies.sampling import Token

IGNORED_LABEL = -100
MOST_SPELLINGS = 8
"""The most spellings of the abstention to ban. A model that knows more is taken to have no other answer."""
INCOMPLETE_CHARACTER = "\ufffd"
"""What a tokenizer makes of the first bytes of a character."""


class Prefill(NamedTuple):
    """A batch of prompts, ready for decoding."""

    states: Tensor
    """The encoder's states or, for a decoder-only model, the token ids with their padding on the left."""
    mask: Tensor

    def select(self, rows: list[int]) -> "Prefill":
        """Return only these rows of it."""
        return Prefill(self.states[rows], self.mask[rows])


class Generator(Pretrained, ABC):
    """A model that turns a prompt's token ids into text. Its export decodes as the run did."""

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files)
        with self._opened() as source:
            self.stored_generation = stored_settings(source, self.commit)

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        super().save_model(model, folder, variant)
        exported_settings(model, self.stored_generation, self.config).save_pretrained(folder)

    def save_adapter(self, model: Any, folder: Path) -> None:
        super().save_adapter(model, folder)
        exported_settings(model, self.stored_generation, self.config).save_pretrained(folder)

    # What each architecture defines

    @abstractmethod
    def plain_ids(self, text: str) -> tuple[int, ...]:
        """Return the token ids of a text that the model is to answer or continue as it stands."""

    @abstractmethod
    def prefill(self, model: Any, prompts: Sequence[Ids], lockstep: bool = False) -> Prefill:
        """Prepare a batch of prompts for `decode_tokens` and `hidden`. An encoder runs here."""

    @abstractmethod
    def hidden(self, model: Any, prefill: Prefill) -> tuple[list[Tensor], Tensor]:
        """Return the last layer's states of each prompt, and the middle layer's where its answer begins."""

    @abstractmethod
    def _batch(self, model: Any, prefill: Prefill, lockstep: bool) -> Batch:
        """Make the forward pass that gives the logits of each reply's first token."""

    @abstractmethod
    def _beam_search(
        self, model: Any, prefill: Prefill, banned: Sequence[Sequence[Ids]], lockstep: bool
    ) -> list[list[int]]:
        """Return the tokens that transformers' beam search finds for each row, with their padding."""

    @abstractmethod
    def _logits(self, model: Any, prefill: Prefill, answers: Sequence[Ids]) -> Tensor:
        """Return the teacher-forced logits, of shape rows × the longest answer's tokens × vocabulary."""

    # Answering

    def generate(
        self, module: Any, requests: Sequence[Request], stream: bool = False, lockstep: bool = False
    ) -> Iterator[Generation]:
        written = written_ahead(module, requests)
        if written:
            for row, hypothesis in enumerate(written):
                yield self._generation(row, hypothesis)
            return
        hypotheses = [Hypothesis(request) for request in requests]
        with self.inferring(module):
            prefill = self.prefill(module, [request.prompt.ids for request in requests], lockstep)
        steps = self._steps(module, prefill, hypotheses, lockstep)
        while True:
            with self.inferring(module):  # Entered for each step, so that it is not in force in the caller.
                rows = next(steps, None)
            if rows is None:
                return
            for row in rows:
                if stream or hypotheses[row].finish_reason:
                    yield self._generation(row, hypotheses[row])

    def decode_tokens(
        self, model: Any, prefill: Prefill, banned: Sequence[Sequence[Ids]] = ()
    ) -> list[list[int]]:
        """Return the likeliest answer's ids for each row. It begins with none of its `banned` openings."""
        request = Request(Prompt(()))
        hypotheses = [Hypothesis(request, openings) for openings in banned or [()] * len(prefill.mask)]
        for _ in self._steps(model, prefill, hypotheses, lockstep=False):
            pass
        return [hypothesis.ids for hypothesis in hypotheses]

    def _steps(
        self, model: Any, prefill: Prefill, hypotheses: Sequence[Hypothesis], lockstep: bool
    ) -> Iterator[list[int]]:
        """Write the hypotheses, and yield the rows that each step has extended. Beams end all at once."""
        greedy = [row for row, hypothesis in enumerate(hypotheses) if not hypothesis.request.temperature]
        searched = greedy if self.config.beams > 1 else []
        if searched:
            banned = [hypotheses[row].banned for row in searched]
            is_synced = lockstep and collectives.world_size() > 1
            found = self._beam_search(model, prefill.select(searched), banned, is_synced)
            for row, tokens in zip(searched, found, strict=True):
                for token in tokens:
                    if not hypotheses[row].finish_reason:
                        self._append(hypotheses[row], token)
            yield searched
        if len(searched) < len(hypotheses):
            batch = self._batch(model, prefill, lockstep)
            yield from decode_steps(batch, dict(enumerate(hypotheses)), self._append, lockstep)

    def _append(self, hypothesis: Hypothesis, token: int) -> None:
        ids, request = hypothesis.ids, hypothesis.request
        ids.append(token)
        if self._is_over(ids) or any(stop in self._text(ids) for stop in request.stop):
            hypothesis.finish_reason = "stop"
        elif len(ids) in (request.max_tokens, self.config.max_answer_tokens):
            hypothesis.finish_reason = "length"

    def _generation(self, row: int, hypothesis: Hypothesis) -> Generation:
        tokens = []
        for place, choices in enumerate(hypothesis.logprobs if hypothesis.finish_reason else ()):
            before = hypothesis.ids[:place][-1:]
            chosen, *others = [(self._piece(before, token), logprob) for token, logprob in choices]
            tokens.append(Token(*chosen, alternatives=tuple(others)))
        return Generation(row, self._shown(hypothesis), hypothesis.finish_reason, tuple(tokens))

    def _piece(self, before: Ids, token: int) -> str:
        """Return the text that a token adds. Decoded alone, it might lose the space before it."""
        shorter, longer = (
            self.tokenizer.decode(ids, skip_special_tokens=True) for ids in (before, [*before, token])
        )
        return longer.removeprefix(shorter.rstrip(INCOMPLETE_CHARACTER))

    def _shown(self, hypothesis: Hypothesis) -> str:
        """Return a reply's text. While it goes on, an end that the next tokens may change is held back."""
        text = self._text(hypothesis.ids)
        stops = hypothesis.request.stop
        if hypothesis.finish_reason:
            return _before_any(text, stops)
        text = text.rstrip(INCOMPLETE_CHARACTER)
        beginnings = [stop[:end] for stop in (*stops, *self._stop_strings) for end in range(1, len(stop))]
        return min((text.removesuffix(beginning) for beginning in beginnings), key=len, default=text).rstrip()

    # Margins

    def abstention_margins(
        self, module: Any, prompts: Sequence[Prompt], abstains: Callable[[str], bool]
    ) -> list[Answer]:
        abstentions = [self.answer_ids(self.config.abstention)] * len(prompts)
        with self.inferring(module):
            prefill = self.prefill(module, [prompt.ids for prompt in prompts])
            answers = self.decode_tokens(module, prefill)
            others = self._other_answers(module, prefill, answers, abstains)
            margins = self._log_p(module, prefill, abstentions) - self._log_p(module, prefill, others)
        return [
            Answer(self.decode(answer), margin, self.decode(other))
            for answer, other, margin in zip(answers, others, margins.tolist(), strict=True)
        ]

    def _other_answers(
        self, model: Any, prefill: Prefill, answers: Sequence[Ids], abstains: Callable[[str], bool]
    ) -> list[Ids]:
        """Return each row's best answer that is not the abstention.

        Where an answer abstains, ban its first word piece and ask again, until it is no `Unanswerable`.
        """
        others = list(answers)
        banned: list[list[Ids]] = [[] for _ in answers]
        for _ in range(MOST_SPELLINGS):
            rows = [row for row, ids in enumerate(others) if abstains(self.decode(ids))]
            if not rows:
                return others
            for row in rows:
                banned[row].append(self._opening(others[row]))
            written = self.decode_tokens(model, prefill.select(rows), [banned[row] for row in rows])
            for row, ids in zip(rows, written, strict=True):
                others[row] = ids
        return [self.answer_ids("") if abstains(self.decode(ids)) else ids for ids in others]

    def _opening(self, ids: Ids) -> Ids:
        """Return an answer up to and with its first token that is not a special one."""
        special = self.tokenizer.all_special_ids
        return ids[: next((end for end, token in enumerate(ids, 1) if token not in special), 1)]

    def _log_p(self, model: Any, prefill: Prefill, answers: Sequence[Ids]) -> Tensor:
        logits = self._logits(model, prefill, answers).float()
        labels = padded(answers, IGNORED_LABEL, model)
        return -cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels).sum(1)

    # Text and tokens

    def prompt_ids(self, prompt: str) -> tuple[int, ...]:
        return self.plain_ids(prompt)

    def chat_prompt(
        self, messages: list[dict[str, Any]], tools: list[Any] | None = None, limit: int | None = None
    ) -> Prompt:
        limit = limit or self.config.max_input_tokens
        if positions := usable_positions(self.architecture):
            for_answer = 0 if self.architecture.is_encoder_decoder else self.config.max_answer_tokens
            limit = min(limit, positions - for_answer)
        ids, shortened = truncated_ids(self, messages, tools, limit)
        return Prompt(ids, messages, tools, shortened)

    def escape(self, text: str) -> str:
        """Put a space in each special token, so that a user's `</s>` or `<|im_end|>` ends nothing."""
        return self._special_tokens.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def untrainable_reason(self, answer: str, score: Callable[[str, list[str]], float]) -> Flaw | None:
        ids = self.answer_ids(answer)
        if self.tokenizer.unk_token_id in ids[:-1] or not score(self.decode(ids), [answer]):
            return "unspellable"
        return "too_long" if len(ids) > self.config.max_answer_tokens else None

    def clipped(self, answer: str, tokens: int | None) -> tuple[str, int]:
        ids = self.answer_ids(answer)[:-1]
        if tokens is None or len(ids) <= tokens:
            return answer, len(ids)
        indentation = answer[: len(answer) - len(answer.lstrip())]  # Decoding drops that of a single line.
        return indentation + self.decode(ids[:tokens]).lstrip(), tokens

    def decode(self, ids: Ids) -> str:
        """Return an answer's text, up to whatever the model's own settings stop at. Indentation is kept."""
        end = next((place for place in range(1, len(ids)) if self._is_over(ids[:place])), None)
        return self._text(ids[:end])

    def _text(self, ids: Ids) -> str:
        """Return the text of an answer that has no tokens after its end."""
        if ids and ids[-1] in self.stops:
            ids = ids[:-1]
        return trimmed(_before_any(self.tokenizer.decode(ids, skip_special_tokens=True), self._stop_strings))

    def _spelt(self, answer: str, encode: Callable[[str], Ids]) -> tuple[int, ...]:
        """Return the ids that `encode` gives an answer, such that decoding restores its indentation."""
        text = trimmed(self.escape(answer))
        ids = encode(text)
        if text.startswith(" ") and self.decode(ids) != text:
            # SentencePiece takes a text's first space for the mark of a word's start, and decodes it as none.
            spaced = encode(f" {text}")
            if self.decode(spaced) == text:
                return tuple(spaced)
        return tuple(ids)

    def _is_over(self, ids: Ids) -> bool:
        """Tell whether the last token of `ids` ends the answer."""
        return ids[-1] in self.stops

    @property
    def stops(self) -> frozenset[int]:
        """The tokens that end an answer."""
        return self._stored_stops

    @cached_property
    def _stored_stops(self) -> frozenset[int]:
        """The tokenizer's end of text, and the tokens that the model's stored settings stop at."""
        stored = self.stored_generation.eos_token_id
        listed = stored if isinstance(stored, list) else [stored]
        return frozenset(token for token in (self.tokenizer.eos_token_id, *listed) if token is not None)

    @property
    def _stop_strings(self) -> Sequence[str]:
        """The texts that the model's stored settings stop at."""
        stored = self.stored_generation.stop_strings or []
        return [stored] if isinstance(stored, str) else stored

    @cached_property
    def _special_tokens(self) -> re.Pattern[str]:
        tokens = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, tokens)) or "(?!)")


def _before_any(text: str, stops: Sequence[str]) -> str:
    """Return `text` up to where the first of `stops` occurs in it."""
    return text[: min((text.index(stop) for stop in stops if stop in text), default=None)]
