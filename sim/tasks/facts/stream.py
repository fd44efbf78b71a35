"""The stream in which corrections arrive, and their questions come back."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from pydantic import Field

import strategies
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.streams.base import Stream


class Corrections(Stream):
    """A stream that asks a fact's question whenever the fact is new or has changed.

    The corrections are spread evenly over the episodes, in the order of their times. Earlier questions and
    their rephrasings fill each episode up.
    """

    class Options(strategies.Options):
        repeats: float = Field(0.2, ge=0, lt=1)
        """The least share of an episode that is left for earlier questions and their rephrasings."""

    @classmethod
    def check(cls, config: Config) -> None:
        if config.stream.log:
            raise InputError("task=facts replays no log. Give your corrections as data.facts=FILE.")

    @classmethod
    def room(cls, config: Config, options: Options) -> int:
        """Return how many corrections the stream can hold."""
        return config.stream.episodes * max(1, round(config.stream.size * (1 - options.repeats)))

    def draw(self) -> list[list[Sample]]:
        due = defaultdict(list)
        for article, episodes in self._changes.items():
            for episode in dict.fromkeys(episodes):
                due[episode].append(article)
        earlier: list[Sample] = []
        stream = []
        for episode in range(1, self.config.stream.episodes + 1):
            samples = [self._phrasings[article][0] for article in due[episode]]
            others = [sample for sample in earlier if sample.article not in due[episode]]
            samples += self.rng.sample(
                others, min(len(others), max(0, self.config.stream.size - len(samples)))
            )
            for article in due[episode]:
                if self._changes[article][0] == episode:
                    earlier += self._phrasings[article]
            stream.append(self.rng.sample(samples, len(samples)))
        return stream

    def truth(self, sample: Sample, episode: int) -> Sample:
        if len(sample.history) < 2:
            return sample
        *before, (_, answers) = sample.history[: max(1, bisect_right(self._changes[sample.article], episode))]
        outdated = dict.fromkeys(text for _, texts in before for text in texts if text not in answers)
        return replace(sample, answers=answers, outdated=tuple(outdated))

    @cached_property
    def _phrasings(self) -> dict[str, list[Sample]]:
        """Each fact's question, and then its rephrasings."""
        phrasings = defaultdict(list)
        for sample in self.pool.evolving:
            phrasings[sample.article].append(sample)
        return phrasings

    @cached_property
    def _changes(self) -> dict[str, list[int]]:
        """For each fact, the episode from which each of its answers holds."""
        histories = {article: samples[0].history for article, samples in self._phrasings.items()}
        times = sorted(time for history in histories.values() for time, _ in history if time is not None)
        places = []
        for article, history in histories.items():
            dated = [bisect_right(times, time) / len(times) for time, _ in history if time is not None]
            undated = [self.rng.random() * min(dated, default=1)] * (len(history) - len(dated))
            places += [(place, article) for place in undated + dated]
        changes = defaultdict(list)
        for number, (_, article) in enumerate(sorted(places)):
            changes[article].append(1 + number * self.config.stream.episodes // len(places))
        return changes
