"""The stream that replays a server's own log."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random

from sim.config.schema import Config
from sim.config.validation import changed_keys
from sim.core.errors import InputError
from sim.core.samples import Outcome, Sample
from sim.data.logs.events import ServedLog
from sim.streams.base import Stream
from strategies import Feedback


class Served(Stream):
    """The episodes of the server in `stream.served`, with its feedback and its restores as they came."""

    is_live = True

    @classmethod
    def check(cls, config: Config) -> None:
        keys = changed_keys(config.feedback)
        if keys:
            raise InputError(f"feedback.{keys[0]} cannot be set: a server's feedback is replayed as it came.")
        if config.update.lag > 1:
            raise InputError("update.lag cannot be above 1: a server's episode lasts as long as its update.")

    def draw(self) -> Sequence[Sequence[Sample]]:
        return self._log.episodes

    def feedback(self, id: int, outcome: Outcome, rng: Random) -> Feedback:
        return Feedback(id)

    def further_feedback(self, episode: int) -> Sequence[Feedback]:
        return self._log.feedback.get(episode, ())

    def feedback_episode(self, sample: Sample, episode: int) -> int:
        return self._last_feedback.get(sample.id, episode)

    def restores(self) -> Mapping[int, int]:
        return self._log.restores

    def pauses(self) -> Mapping[int, bool]:
        return self._log.pauses

    @property
    def _log(self) -> ServedLog:
        assert self.pool.served
        return self.pool.served

    @cached_property
    def _last_feedback(self) -> dict[str, int]:
        """The last episode with feedback on each sample, by its id."""
        ids = [sample.id for samples in self.episodes for sample in samples]
        return {
            ids[feedback.id]: episode
            for episode, arrived in self._log.feedback.items()
            for feedback in arrived
        }
