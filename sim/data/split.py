"""The one splitter: it assigns groups of samples to pools, so that no two pools share a group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from sim.core.hashing import digest

T = TypeVar("T")
Split = dict[str, dict[str, dict[str, list[Any]]]]
"""Samples by pool, role and source, in a seeded random order."""
Articles = Mapping[str, str]
"""The title of each group's article, which may be empty, in a seeded order of the groups."""


@dataclass(frozen=True)
class Shares:
    """How the groups of one role are shared among the pools."""

    pools: Mapping[str, float]
    alone: Mapping[str, float] | None = None
    """What takes the place of `pools` if the role's `_test` list is empty."""
    test_first: float = 0.0
    """The share of the articles that the test pool takes beforehand."""


POOLS = ("test", "validation", "validation_stream", "calibration", "memory", "stream")
SHARES = {
    "evolving": Shares(
        {"stream": 0.5, "validation_stream": 0.2, "validation": 0.2, "calibration": 0.1}, test_first=0.2
    ),
    "ood": Shares({"stream": 0.4, "test": 0.25, "validation_stream": 0.2, "validation": 0.15}),
    "upstream_test": Shares({"test": 0.5, "validation": 0.25, "calibration": 0.25}),
    "upstream": Shares(
        {"stream": 0.4, "memory": 0.4, "validation_stream": 0.2},
        alone={
            "stream": 0.25,
            "test": 0.2,
            "memory": 0.25,
            "validation_stream": 0.1,
            "validation": 0.1,
            "calibration": 0.1,
        },
    ),
}
HELD_OUT = {"test": "test", "validation": "validation", "calibration": "validation"}
"""The held-out pools, each with the published split that fills it. `train` fills the others."""
SPLITS = ("train", "validation", "test")


def split_corpus(
    corpus: Mapping[str, Mapping[str, Sequence[Any]]],
    group: Callable[[Any], str],
    seed: int,
    by: str = "article",
    shares: Mapping[str, Shares] = SHARES,
) -> Split:
    """Split a corpus into pools. A source that is published in splits keeps to them.

    Args:
        corpus: The samples by role, and then by source. Their `question`, `article` and `split` are read.
        group: Gives the key of the samples that stay in one pool.
        seed: Fixes the assignment, and the order within each pool.
        by: With `article`, the held-out pools take whole articles where there are enough.
        shares: The shares of each role. A group that several roles hold goes to the first of them.
    """
    split: Split = {pool: {role: defaultdict(list) for role in shares} for pool in POOLS}
    claimed: dict[str, tuple[str, str]] = {}  # Each group's role and pool.
    taken_articles: set[str] = set()
    for role, role_shares in shares.items():
        if role_shares.alone and not corpus.get(f"{role}_test"):
            role_shares = Shares(role_shares.alone)
        for source, samples in corpus.get(role, {}).items():
            keyed = [(group(sample), sample) for sample in samples]
            titles = {key: sample.article for key, sample in keyed if key not in claimed}
            order = shuffled(titles, seed)
            articles: Articles = {key: titles[key] for key in order}
            if by == "article":
                articles = _without_taken(articles, taken_articles)
                taken_articles.update(filter(None, articles.values()))
            # Of a group that is in several published splits, only the last split is used.
            published = {key: name for name in SPLITS for key, sample in keyed if sample.split == name}
            if published:
                pools = _assign_published({key: published[key] for key in order}, role_shares)
            else:
                pools = _assign_unpublished(articles, role_shares, seed, by)
            claimed |= {key: (role, pool) for key, pool in pools.items()}
            for key, sample in shuffled(keyed, seed, lambda pair: [pair[0], pair[1].question]):
                owner, pool = claimed.get(key, ("", ""))
                if owner == role and published.get(key) == sample.split:
                    split[pool][role][source].append(sample)
    return split


def shuffled(
    items: Iterable[T], seed: int, key: Callable[[T], Sequence[Any]] = lambda item: [item]
) -> list[T]:
    """Return items in the order of a seeded hash of their keys, so that adding one moves no other."""
    return sorted(items, key=lambda item: digest(seed, *key(item)))


def assign(keys: Iterable[str], shares: Mapping[str, float]) -> dict[str, str]:
    """Return each key's pool: the one furthest below its share, so that even a few keys spread out.

    Example:
        >>> assign("abc", {"stream": 0.6, "test": 0.4})
        {'a': 'stream', 'b': 'test', 'c': 'stream'}
    """
    counts: Counter[str] = Counter()
    pools = {}
    for total, key in enumerate(keys, 1):
        pools[key] = max(shares, key=lambda pool: shares[pool] * total - counts[pool])
        counts[pools[key]] += 1
    return pools


def shares_articles(split: Split) -> bool:
    """Tell whether an article of a held-out pool is in another pool too."""
    by_article = defaultdict(set)
    for pool, roles in split.items():
        for sources in roles.values():
            for sample in chain(*sources.values()):
                by_article[sample.article].add(pool)
    return any(article and len(pools) > 1 and pools & set(HELD_OUT) for article, pools in by_article.items())


def _assign_published(published: Mapping[str, str], shares: Shares) -> dict[str, str]:
    """Assign each published split to its own pools. The first that there is stands in for a missing one."""
    weights = {**shares.pools, "test": shares.test_first} if shares.test_first else shares.pools
    present = [name for name in SPLITS if name in published.values()]
    pools: dict[str, str] = {}
    for name in present:
        stands_for = set(SPLITS) - set(present[1:]) if name == present[0] else {name}
        filled = {
            pool: weight for pool, weight in weights.items() if HELD_OUT.get(pool, "train") in stands_for
        }
        if filled:
            pools |= assign((key for key in published if published[key] == name), _normalised(filled))
    return pools


def _assign_unpublished(articles: Articles, shares: Shares, seed: int, by: str) -> dict[str, str]:
    tested = _test_articles(articles, shares.test_first, seed) if shares.test_first else {}
    rest = {key: article for key, article in articles.items() if key not in tested}
    if by == "article" and len(set(rest.values())) > 1:
        return tested | _assign_articles(rest, shares.pools, seed)
    return tested | assign(rest, shares.pools)


def _test_articles(articles: Articles, share: float, seed: int) -> dict[str, str]:
    """Assign a share of the articles to the test pool. Without two articles, each group is its own."""
    articles = {key: article or key for key, article in articles.items()}
    if len(set(articles.values())) < 2:
        articles = {key: key for key in articles}
    titles = _shuffled_titles(articles, seed)
    held_out = set(titles[: max(1, round(len(titles) * share))])
    return {key: "test" for key, article in articles.items() if article in held_out}


def _assign_articles(articles: Articles, shares: Mapping[str, float], seed: int) -> dict[str, str]:
    """Give each held-out pool whole articles, while there are some to spare, and assign the other groups."""
    articles = {key: article or key for key, article in articles.items()}
    titles = _shuffled_titles(articles, seed)
    waiting = dict(shares)
    owners: dict[str, str] = {}
    for pool in HELD_OUT:
        left = titles[len(owners) :]
        if pool in shares and len(left) > 1 and len(waiting) > 1:
            count = min(round(len(titles) * waiting.pop(pool)), len(left) - len(waiting))
            owners |= dict.fromkeys(left[: max(1, count)], pool)
    pools = assign((key for key, article in articles.items() if article not in owners), _normalised(waiting))
    return pools | {key: owners[article] for key, article in articles.items() if article in owners}


def _without_taken(articles: Articles, taken: set[str]) -> Articles:
    """Drop the strays of earlier sources' articles. A source that is mostly of those was meant to be."""
    new = {key: article for key, article in articles.items() if article not in taken}
    return new if 2 * len(new) > len(articles) else articles


def _shuffled_titles(articles: Articles, seed: int) -> list[str]:
    return shuffled(set(articles.values()), seed, lambda title: ["article", title])


def _normalised(weights: Mapping[str, float]) -> dict[str, float]:
    return {pool: weight / sum(weights.values()) for pool, weight in weights.items()}
