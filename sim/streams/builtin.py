"""The streams that a config can name."""

from bisect import bisect_right
from collections.abc import Sequence
from math import inf
from random import Random

from sim.config.schema import Config
from sim.config.validation import changed_keys
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.streams.base import Stream
from sim.streams.sampled import Sampled

ABOUT_SERVING = (
    *("stream.log", "feedback", "trigger", "params.every.episodes", "update.lag"),
    *("gate.budget", "gate.nfr"),
)


class Log(Stream):
    """The queries of `stream.log`, in their order."""

    @classmethod
    def check(cls, config: Config) -> None:
        if not config.stream.log:
            raise InputError("stream.source=log needs stream.log, the file to replay.")

    def draw(self) -> list[Sequence[Sample]]:
        log, size = self.pool.log, self.config.stream.size
        return [log[start : start + size] for start in range(0, len(log), size)]

    def feedback_episode(self, sample: Sample, episode: int) -> int:
        """Let feedback with a time of its own arrive after the episode that was then under way."""
        if sample.feedback_time == inf:
            return len(self.episodes) + 1
        if sample.feedback_time is not None and sample.time is not None:
            begun = bisect_right(
                self.episodes, sample.feedback_time, key=lambda samples: samples[0].time or 0
            )
            episode = max(episode, begun)
        return super().feedback_episode(sample, episode)


class Epochs(Stream):
    """Plain fine-tuning: each episode trains on the same `stream.size` evolving samples, and serves none."""

    serves = False
    episode_name, examples_name = "epoch", "samples"

    @classmethod
    def check(cls, config: Config) -> None:
        keys = changed_keys(config)
        if config.params.get("every", {}).get("episodes", 1) != 1:
            keys.append("params.every.episodes")
        for key in keys:
            if {key, key.partition(".")[0]} & set(ABOUT_SERVING):
                raise InputError(f"{key} cannot be set: the stream of task={config.task} serves no queries.")

    def draw(self) -> list[list[Sample]]:
        pool, stream = self.pool.evolving, self.config.stream
        chosen = Random(f"{self.config.seed}/turns").sample(pool, min(stream.size, len(pool)))
        return [chosen] * stream.episodes


STREAMS: dict[str, type[Stream]] = {stream.name: stream for stream in (Sampled, Log, Epochs)}
