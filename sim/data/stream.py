"""The query stream. It depends on the pool, the stream's settings and the seed, and on nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from sim.config.schema import StreamConfig
from sim.data.pools import StreamPool
from sim.data.records import Item

MAJOR_SHARE = 0.8


@dataclass(frozen=True)
class Stream:
    episodes: list[list[Item]]
    repeats: int
    """Queries that had to be asked again, because their pool ran out."""


class _Deck:
    """Deals every item once, from the source asked for while that lasts, before it deals any again."""

    def __init__(self, sources: Mapping[str, Sequence[Item]], rng: Random) -> None:
        self.sources, self.rng = sources, rng
        self.left: dict[str, list[Item]] = {}
        self.dealt = 0

    def draw(self, source: str = "") -> Item:
        if not any(self.left.values()):
            self.left = {name: self.rng.sample(items, len(items)) for name, items in self.sources.items()}
        self.dealt += 1
        return (self.left[source] or self.rng.choice([items for items in self.left.values() if items])).pop()

    @property
    def repeats(self) -> int:
        return max(0, self.dealt - sum(map(len, self.sources.values())))


def draw_stream(pool: StreamPool, config: StreamConfig, seed: int) -> Stream:
    if log := list(pool.log):
        return Stream([log[start : start + config.size] for start in range(0, len(log), config.size)], 0)
    rng = Random(f"{seed}/stream")
    upstream, evolving, ood = (
        _Deck(sources, rng) for sources in ({"": pool.upstream}, {"": pool.evolving}, pool.ood)
    )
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
    return Stream(episodes, upstream.repeats + evolving.repeats + ood.repeats)


def upstream_count(config: StreamConfig, index: int) -> int:
    """In the episode with this index, from 0."""
    return round(config.size * config.alpha**index)


def _mix(pool: StreamPool, config: StreamConfig, index: int) -> tuple[int, int, int]:
    """Counts of upstream, evolving and OOD queries. A kind with no data leaves its share to the others."""
    if not pool.evolving and not pool.ood:
        return config.size, 0, 0
    upstream = upstream_count(config, index)
    gamma = config.gamma if pool.evolving and pool.ood else float(bool(pool.evolving))
    evolving = round(gamma * (config.size - upstream))
    return upstream, evolving, config.size - upstream - evolving
