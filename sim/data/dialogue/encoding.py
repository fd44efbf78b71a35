"""Turns and web pages as token ids, within the model's limits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from random import Random
from typing import Protocol

from sim.config.schema import ModelConfig
from sim.data.dialogue.sources import Passage
from sim.data.fitting import LONGEST_TOKEN
from strategies import Example

SPARE_REPLIES = 5
"""For each distractor that is wanted, this many replies of other turns stand by."""


class Vocabulary(Protocol):
    config: ModelConfig
    partner: int
    speaker: int
    end: int

    def text_ids(self, text: str) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Sample:
    passage: Passage
    example: Example
    candidates: tuple[str, ...] = ()
    """The true reply and then its distractors, as in `example`. A web page has none."""


class Encoder:
    def __init__(self, vocabulary: Vocabulary, history: int, seed: int) -> None:
        self.vocabulary, self.limits, self.history, self.seed = vocabulary, vocabulary.config, history, seed
        self.counts: dict[str, Counter[str]] = defaultdict(lambda: Counter(whole=0, shortened=0, skipped=0))
        self._utterance = cache(lambda text: vocabulary.text_ids(f" {text}"))

    def pages(self, passages: Iterable[Passage]) -> Iterator[Sample]:
        """The start of each."""
        most = self.limits.max_input_tokens
        for page in passages:
            ids = self.vocabulary.text_ids(page.text[: most * LONGEST_TOKEN])
            self.counts[page.source]["shortened" if len(ids) > most else "whole"] += 1
            yield Sample(page, Example((self.vocabulary.end,), ids[:most], ()))

    def turns(self, passages: Sequence[Passage], distractors: int) -> Iterator[Sample]:
        """A turn with too few distractors of its own gets replies from other dialogues in `passages`."""
        for turn in passages:
            context, shortened = self._context(turn)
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
            yield Sample(turn, Example(context, reply, (turn.text,), tuple(wrong)), candidates)

    def _reply(self, text: str) -> tuple[int, ...]:
        """Empty if it is too long."""
        ids = (*self._utterance(text), self.vocabulary.end)
        return ids if len(ids) <= self.limits.max_answer_tokens else ()

    def _context(self, turn: Passage) -> tuple[tuple[int, ...], bool]:
        """Its ids, and whether it was shortened. It has none if even the last utterance does not fit."""
        tokens = self.vocabulary
        persona, history = list(map(self._utterance, turn.persona)), turn.history[-self.history :]
        # The partner spoke last, and the two take turns.
        said = [
            (tokens.partner if (len(history) - index) % 2 else tokens.speaker, *self._utterance(text))
            for index, text in enumerate(history)
        ]
        shortened = False
        while (
            len(ids := (tokens.end, *chain(*persona, *said), tokens.speaker)) > self.limits.max_input_tokens
        ):
            shortened = True
            if len(said) > 1:
                del said[0]
            elif persona:
                del persona[-1]
            else:
                return (), shortened
        return ids, shortened
