"""The stream of "Continual Model Evolvement with Inner-Product Restriction": upstream queries fade."""

from collections.abc import Mapping, Sequence
from random import Random

from sim.config.schema import MOST_QUERIES, Config, StreamConfig
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.data.pools import StreamPool
from sim.streams.base import Stream

MAJOR_SHARE = 0.8


class Sampled(Stream):
    """A stream whose episode t has round(K·α^(t−1)) upstream queries.

    The rest are evolving ones, and OOD ones in bursts.
    """

    @classmethod
    def check(cls, config: Config) -> None:
        if config.stream.log:
            raise InputError("stream.source=sampled replays no log. Leave out stream.source or stream.log.")
        queries = config.stream.episodes * config.stream.size
        if queries > MOST_QUERIES:
            raise InputError(
                f"stream.episodes × stream.size makes {queries:,} queries; the limit is {MOST_QUERIES:,}."
            )

    @classmethod
    def progress(cls, config: Config, episode: int) -> float:
        """Count the queries that are not upstream, since the first episodes have few to learn from."""
        stream = config.stream
        new = [stream.size - upstream_count(stream, index) for index in range(stream.episodes)]
        return sum(new[:episode]) / sum(new) if any(new) else super().progress(config, episode)

    def draw(self) -> list[list[Sample]]:
        pool, config, rng = self.pool, self.config.stream, self.rng
        upstream = _Sampler({"": pool.upstream}, rng)
        evolving = _Sampler({"": pool.evolving}, rng)
        ood = _Sampler(pool.ood, rng)
        domains = list(pool.ood)
        major = rng.choice(domains or [""])
        episodes = []
        for index in range(config.episodes):
            old_count, evolving_count, ood_count = _mix(pool, config, index)
            minors = [domain for domain in domains if domain != major] or [major]
            major_count = round(MAJOR_SHARE * ood_count)
            queries = [upstream.draw() for _ in range(old_count)]
            queries += [evolving.draw() for _ in range(evolving_count)]
            queries += [
                ood.draw(major if place < major_count else rng.choice(minors)) for place in range(ood_count)
            ]
            rng.shuffle(queries)
            episodes.append(queries)
            if rng.random() >= config.beta:
                major = rng.choice(minors)
        self.repeats = upstream.repeats + evolving.repeats + ood.repeats
        return episodes


class _Sampler:
    """A sampler that draws every sample once before any again, from the source asked for while that lasts."""

    def __init__(self, sources: Mapping[str, Sequence[Sample]], rng: Random) -> None:
        self.sources, self.rng = sources, rng
        self.left: dict[str, list[Sample]] = {}
        self.drawn = 0

    def draw(self, source: str = "") -> Sample:
        if not any(self.left.values()):
            self.left = {name: self.rng.sample(items, len(items)) for name, items in self.sources.items()}
        self.drawn += 1
        remaining = self.left[source] or self.rng.choice([items for items in self.left.values() if items])
        return remaining.pop()

    @property
    def repeats(self) -> int:
        return max(0, self.drawn - sum(map(len, self.sources.values())))


def upstream_count(config: StreamConfig, index: int) -> int:
    """Return the number of upstream queries in the episode with this index, from 0."""
    return round(config.size * config.alpha**index)


def _mix(pool: StreamPool, config: StreamConfig, index: int) -> tuple[int, int, int]:
    """Return the counts of upstream, evolving and OOD queries.

    A kind with no data leaves its share to the others.
    """
    if not pool.evolving and not pool.ood:
        return config.size, 0, 0
    upstream = upstream_count(config, index)
    gamma = config.gamma if pool.evolving and pool.ood else float(bool(pool.evolving))
    evolving = round(gamma * (config.size - upstream))
    return upstream, evolving, config.size - upstream - evolving
