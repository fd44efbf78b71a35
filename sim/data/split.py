"""Dealing contexts to pools, so that no two pools share one. It needs no model."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sim.data.records import Item, Record, digest
from sim.data.sources import Corpus

Split = dict[str, Corpus]
"""Records by pool, role and source, in a seeded random order."""

POOLS = ("test", "validation", "validation_stream", "calibration", "memory", "stream")
SHARES = {
    # In this order, roles claim the contexts that they have in common.
    "evolving": {"stream": 0.5, "validation_stream": 0.2, "validation": 0.2, "calibration": 0.1},
    "ood": {"stream": 0.4, "test": 0.25, "validation_stream": 0.2, "validation": 0.15},
    "upstream_test": {"test": 0.5, "validation": 0.25, "calibration": 0.25},
    "upstream": {"stream": 0.4, "memory": 0.4, "validation_stream": 0.2},
}
UPSTREAM_ALONE = {
    "stream": 0.25,
    "test": 0.2,
    "memory": 0.25,
    "validation_stream": 0.1,
    "validation": 0.1,
    "calibration": 0.1,
}
EVOLVING_TEST_SHARE = 0.2


def context_key(record: Record | Item) -> str:
    return " ".join(record.context.casefold().split())


def split_corpus(corpus: Corpus, seed: int) -> Split:
    shares = SHARES if corpus["upstream_test"] else SHARES | {"upstream": UPSTREAM_ALONE}
    split: Split = {pool: {role: defaultdict(list) for role in shares} for pool in POOLS}
    claimed: dict[str, tuple[str, str]] = {}
    for role, role_shares in shares.items():
        for source, records in corpus[role].items():
            keys = [context_key(record) for record in records]
            free = {key: record for key, record in zip(keys, records, strict=True) if key not in claimed}
            order = sorted(free, key=lambda key: digest(seed, key))
            pools = dict.fromkeys(_test_articles(free, order, seed), "test") if role == "evolving" else {}
            pools |= deal([key for key in order if key not in pools], role_shares)
            claimed |= {key: (role, pool) for key, pool in pools.items()}
            shuffled = sorted(
                zip(keys, records, strict=True), key=lambda pair: digest(seed, pair[0], pair[1].question)
            )
            for key, record in shuffled:
                owner, pool = claimed[key]
                if owner == role:
                    split[pool][role][source].append(record)
    return split


def _test_articles(records: Mapping[str, Record], order: Sequence[str], seed: int) -> list[str]:
    """The contexts of a fifth of the articles. Without at least two articles, each context is its own."""
    articles = {key: records[key].article or key for key in order}
    if len(set(articles.values())) < 2:
        articles = {key: key for key in order}
    names = sorted(set(articles.values()), key=lambda name: digest(seed, "article", name))
    held_out = set(names[: max(1, round(len(names) * EVOLVING_TEST_SHARE))])
    return [key for key in order if articles[key] in held_out]


def deal(keys: Sequence[str], shares: Mapping[str, float]) -> dict[str, str]:
    """Each key goes to the pool that is furthest below its share, so that even a few keys spread out."""
    counts: Counter[str] = Counter()
    pools = {}
    for dealt, key in enumerate(keys, 1):
        pools[key] = pool = max(shares, key=lambda pool: shares[pool] * dealt - counts[pool])
        counts[pool] += 1
    return pools
