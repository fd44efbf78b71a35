"""The stream interface."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from random import Random
from typing import Any, ClassVar

from sim.config.schema import Config
from sim.core.samples import Outcome, Sample
from sim.data.pools import StreamPool
from sim.scorers.base import Case
from sim.scorers.judge import Judge
from sim.streams.users import comment_on, rating_of
from strategies import Feedback
from strategies.plugin import Plugin


class Stream(Plugin):
    """A source of queries and of the feedback on them. It knows no strategy, so all meet the same.

    Define `draw`. The other methods have working defaults.

    Args:
        options: An instance of the class's `Options`.
        config: The run's settings.
        pool: The samples that it may serve: `upstream`, `evolving`, `ood` by source, or else the `log`.
        judge: The run's scorer.

    Example:
        >>> class OnlyNew(Stream):
        ...     def draw(self):
        ...         size, episodes = self.config.stream.size, self.config.stream.episodes
        ...         return [self.rng.choices(self.pool.evolving, k=size) for _ in range(episodes)]
        >>> OnlyNew.name
        'only_new'
    """

    serves: ClassVar[bool] = True
    """Whether its samples are asked. If not, they reach the strategy as errors, with their answers."""
    is_live: ClassVar[bool] = False
    """Whether it is like live traffic, in which feedback may come at any time, and may be changed later."""
    episode_name: ClassVar[str] = "episode"
    examples_name: ClassVar[str] = "errors"
    """What tables call the examples that an update learns from."""

    def __init__(self, options: Any, config: Config, pool: StreamPool, judge: Judge) -> None:
        self.options = options
        self.config = config
        self.pool = pool
        self.judge = judge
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
        """Return a sample with the answers that are right in an episode. By default, they never change.

        Args:
            sample: A sample that is about to be served or evaluated, as it was drawn.
            episode: The episode's number, from 1. The deployed model is evaluated in episode 0.
        """
        return sample

    def feedback(self, id: int, outcome: Outcome, rng: Random) -> Feedback:
        """Return what the user says about a reply. By default, the config's `feedback` section decides.

        The simulator adds the query, the reply, its version and the scorer's verdict.

        Args:
            id: The reply's id, which the feedback must carry. `Feedback(id)` says that none will come.
            outcome: The sample, the reply, and whether that was right.
            rng: The only source of chance to use. It is seeded by the query's place in the stream.
        """
        rules, sample = self.config.feedback, outcome.sample
        is_reported = rng.random() < rules.share
        is_mislabelled = rng.random() < rules.wrong
        if not is_reported or not (sample.judged or sample.rejected or sample.comment):
            return Feedback(id)
        time = sample.time if sample.feedback_time is None else sample.feedback_time
        logged = Feedback(id, rejected=sample.rejected, time=time, comment=sample.comment)
        if outcome.answer.text == sample.logged:  # Any other reply might have got another score.
            logged = replace(logged, score=sample.score)
        if not sample.judged:
            return replace(logged, correct=outcome.correct)
        if rules.corrections < 1 and rng.random() >= rules.corrections:
            feedback = replace(rating_of(outcome, rules.stars, is_mislabelled), id=id, time=time)
        elif is_mislabelled:  # The wrong label may be the rejected reply itself.
            feedback = Feedback(id, self._wrong_label(sample, rng), scorer=sample.scorer, time=time)
        else:
            feedback = replace(logged, answers=sample.answers, scorer=sample.scorer, about=sample.logged)
        if outcome.correct is False and not feedback.comment and rng.random() < rules.comments:
            return replace(feedback, comment=comment_on(outcome))
        return feedback

    def feedback_episode(self, sample: Sample, episode: int) -> int:
        """Return the episode after which a reply's feedback arrives. By default, `feedback.delay` decides.

        Args:
            sample: The sample that was served.
            episode: The episode in which it was served.
        """
        return episode + self.config.feedback.delay

    def further_feedback(self, episode: int) -> Sequence[Feedback]:
        """Return any other feedback that arrives after an episode. Only a stream that `is_live` has some."""
        return ()

    def restores(self) -> Mapping[int, int]:
        """Return, for each episode that ends by going back to an earlier version, the one it is from."""
        return {}

    def pauses(self) -> Mapping[int, bool]:
        """Return, for each episode in which learning is paused or goes on, whether it is then paused."""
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

    def _wrong_label(self, sample: Sample, rng: Random) -> tuple[str, ...]:
        """Return the label of a random query that is wrong for this one, or its own if there is none."""

        @cache
        def is_wrong(label: tuple[str, ...]) -> bool:
            text = label[0] if label else self.judge.abstention or ""
            return self.judge.verdicts([Case(sample.query, text, sample.answers, sample.scorer)]) == [False]

        if not any(map(is_wrong, self._distinct_labels)):
            return sample.answers
        while True:
            label = rng.choice(self._labels)
            if is_wrong(label):
                return label
