"""Turns and web pages as token ids, within the model's limits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from random import Random
from typing import Any, Protocol

from sim.config.schema import ModelConfig
from sim.core.messages import LONGEST_TOKEN
from sim.core.samples import Sample
from sim.tasks.dialogue.sources import Passage
from strategies import Example, Query

SPARE_REPLIES = 5
"""The replies of other turns that are drawn in reserve for each distractor that is wanted."""


class Vocabulary(Protocol):
    """The part of the dialogue model that encoding needs: its limits, special tokens and tokenizer."""

    config: ModelConfig
    partner: int
    speaker: int
    end: int

    def text_ids(self, text: str) -> tuple[int, ...]: ...


@dataclass(frozen=True, kw_only=True)
class EncodedQuery(Query):
    """A text to rate, with the replies among which to choose it, if any."""

    example: Example
    candidates: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class EncodedPassage(Sample):
    """A turn or a web page, as a sample. A turn's question is the last utterance, and a page has none."""

    passage: Passage
    example: Example
    candidates: tuple[str, ...] = ()
    """The true reply and then its distractors, as in `example`. A web page has none."""

    @classmethod
    def of(cls, passage: Passage, example: Example, candidates: tuple[str, ...] = ()) -> "EncodedPassage":
        """Return the sample for a passage and its encoded example."""
        return cls(
            question="".join(passage.history[-1:]),
            context=" / ".join([*passage.persona, *passage.history]),
            answers=example.answers,
            id=passage.id,
            source=passage.source,
            judged=bool(candidates),
            passage=passage,
            example=example,
            candidates=candidates,
        )

    @property
    def query(self) -> EncodedQuery:
        return EncodedQuery(self.question, self.context, example=self.example, candidates=self.candidates)

    def row(self) -> dict[str, Any]:
        passage = self.passage
        row = super().row() | {"tokens": len(self.example.targets)}
        turn = {"persona": passage.persona, "history": passage.history, "reply": passage.text}
        return row | turn if self.candidates else row


class Encoder:
    """An encoder of pages and turns, which counts how many were whole, shortened and skipped."""

    def __init__(self, vocabulary: Vocabulary, history: int, seed: int) -> None:
        self.vocabulary = vocabulary
        self.limits = vocabulary.config
        self.history = history
        self.seed = seed
        self.counts: dict[str, Counter[str]] = defaultdict(lambda: Counter(whole=0, shortened=0, skipped=0))
        self._utterance = cache(lambda text: vocabulary.text_ids(f" {text}"))

    def pages(self, passages: Iterable[Passage]) -> Iterator[EncodedPassage]:
        """Yield the start of each page, up to `model.max_input_tokens`."""
        most = self.limits.max_input_tokens
        for page in passages:
            ids = self.vocabulary.text_ids(page.text[: most * LONGEST_TOKEN])
            self.counts[page.source]["shortened" if len(ids) > most else "whole"] += 1
            yield EncodedPassage.of(page, Example((self.vocabulary.end,), ids[:most], ()))

    def turns(self, passages: Sequence[Passage], distractors: int) -> Iterator[EncodedPassage]:
        """Yield each turn that fits, encoded.

        A turn with too few distractors of its own gets replies from other dialogues in `passages`.
        """
        for turn in passages:
            context, shortened = self.context(turn.persona, turn.history)
            rng = Random(f"{self.seed}/{turn.group}/{turn.text}")
            spare = rng.sample(passages, min(len(passages), SPARE_REPLIES * distractors))
            offered = chain(turn.distractors, (other.text for other in spare if other.group != turn.group))
            usable = (text for text in dict.fromkeys(offered) if text != turn.text and self._reply(text))
            candidates = (turn.text, *islice(usable, distractors))
            reply, *wrong = map(self._reply, candidates)
            if not (context and reply and wrong):
                self.counts[turn.source]["skipped"] += 1
                continue
            self.counts[turn.source]["shortened" if shortened else "whole"] += 1
            yield EncodedPassage.of(turn, Example(context, reply, (turn.text,), tuple(wrong)), candidates)

    def _reply(self, text: str) -> tuple[int, ...]:
        """Return the token ids of a reply, or none if it is too long."""
        ids = (*self._utterance(text), self.vocabulary.end)
        return ids if len(ids) <= self.limits.max_answer_tokens else ()

    def context(
        self, persona_lines: Sequence[str], utterances: Sequence[str]
    ) -> tuple[tuple[int, ...], bool]:
        """Return the ids of all that comes before a reply, and whether that was shortened.

        There are none if even the last utterance does not fit.
        """
        tokens = self.vocabulary
        persona = [self._utterance(line) for line in persona_lines]
        history = utterances[-self.history :]
        # The partner spoke last, and the two take turns.
        said = [
            (tokens.partner if (len(history) - index) % 2 else tokens.speaker, *self._utterance(text))
            for index, text in enumerate(history)
        ]
        shortened = False
        while True:
            ids = (tokens.end, *chain(*persona, *said), tokens.speaker)
            if len(ids) <= self.limits.max_input_tokens:
                return ids, shortened
            shortened = True
            if len(said) > 1:
                del said[0]
            elif persona:
                del persona[-1]
            else:
                return (), shortened
