"""The stream interface."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any, ClassVar

from sim.config.schema import Config
from sim.core.samples import Outcome, Sample
from sim.data.pools import StreamPool
from sim.scorers.judge import Judge
from strategies import Feedback
from strategies.plugin import Plugin


class Stream(Plugin):
    """A source of queries and of the feedback on them. It knows no strategy, so all meet the same."""

    serves: ClassVar[bool] = True
    """Whether its samples are asked. If not, they reach the strategy as errors, with their answers."""
    is_live: ClassVar[bool] = False
    """Whether it is like live traffic, in which feedback may come at any time, and may be changed later."""
    episode_name: ClassVar[str] = "episode"
    examples_name: ClassVar[str] = "errors"
    """What tables call the examples that an update learns from."""

    def __init__(self, options: Any, config: Config, pool: StreamPool, judge: Judge) -> None:
        self.options, self.config, self.pool, self.judge = options, config, pool, judge
        self.rng = Random(f"{config.seed}/stream")
        self.repeats = 0
        """How many queries had to be asked again, because their pool ran out."""

    @classmethod
    def check(cls, config: Config) -> None:
        """Raise an `InputError` if it cannot run with these settings."""

    @classmethod
    def progress(cls, config: Config, episode: int) -> float:
        """Return the share of what there is to learn that has arrived by the end of an episode."""
        return episode / config.stream.episodes

    def draw(self) -> Sequence[Sequence[Sample]]:
        """Return the samples of each of the `stream.episodes` episodes, using `self.rng` alone."""
        raise NotImplementedError("a stream must define draw")

    def truth(self, sample: Sample, episode: int) -> Sample:
        """Return a sample with the answers that are right in this episode, when it is served or evaluated."""
        return sample

    def feedback(self, id: int, outcome: Outcome, rng: Random) -> Feedback:
        """Return what comes back about a served query. By default, `feedback.share` and `.wrong` decide."""
        rules, sample = self.config.feedback, outcome.sample
        is_reported, is_mislabelled = rng.random() < rules.share, rng.random() < rules.wrong
        if not (sample.judged and is_reported):
            return Feedback(id, correct=outcome.correct if is_reported else None)
        answers = self._other_label(sample, rng) if is_mislabelled else sample.answers
        return Feedback(id, answers, scorer=sample.scorer)

    def feedback_episode(self, sample: Sample, episode: int) -> int:
        """Return the episode after which the feedback arrives on a sample that was served in `episode`."""
        return episode + self.config.feedback.delay

    def further_feedback(self, episode: int) -> Sequence[Feedback]:
        """Return any other feedback that arrives after an episode. Only a stream that `is_live` has some."""
        return ()

    def restores(self) -> Mapping[int, int]:
        """Return, for each episode that ends by going back to an earlier version, the one it is from."""
        return {}

    @cached_property
    def episodes(self) -> Sequence[Sequence[Sample]]:
        """What `draw` returned."""
        return self.draw()

    @cached_property
    def _labels(self) -> list[tuple[str, ...]]:
        return [sample.answers for samples in self.episodes for sample in samples if sample.judged]

    @cached_property
    def _distinct_labels(self) -> set[tuple[str, ...]]:
        return set(self._labels)

    def _other_label(self, sample: Sample, rng: Random) -> tuple[str, ...]:
        """Return the label of a random query, unless it is right for this one too."""

        def is_wrong(label: tuple[str, ...]) -> bool:
            text = label[0] if label else self.judge.abstention or ""
            return not self.judge.is_correct(text, sample.answers, sample.scorer)

        if not any(map(is_wrong, self._distinct_labels)):
            return sample.answers
        while not is_wrong(label := rng.choice(self._labels)):
            pass
        return label
