"""Dealing articles and groups of samples to pools, so that no two pools share a group. It needs no model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.sources import Corpus

Split = dict[str, Corpus]
"""Samples by pool, role and source, in a seeded random order."""
Articles = Mapping[str, str]
"""The title of each group's article, which may be empty, in a seeded order of the groups."""

POOLS = ("test", "validation", "validation_stream", "calibration", "memory", "stream")
SHARES = {
    # In this order, roles claim the groups that they have in common.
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
HELD_OUT = {"test": "test", "validation": "validation", "calibration": "validation"}
"""The held-out pools, each with the published split that fills it. `train` fills the others."""
SPLITS = ("train", "validation", "test")


def split_corpus(corpus: Corpus, group: Callable[[Sample], str], seed: int, by: str = "article") -> Split:
    """Deal the corpus to the pools. `group` gives a sample's key, and `by` is `data.split_by`."""
    shares = SHARES if corpus["upstream_test"] else SHARES | {"upstream": UPSTREAM_ALONE}
    split: Split = {pool: {role: defaultdict(list) for role in shares} for pool in POOLS}
    claimed: dict[str, tuple[str, str]] = {}
    taken: set[str] = set()
    for role, role_shares in shares.items():
        for source, samples in corpus[role].items():
            keys = [group(sample) for sample in samples]
            free = {key: sample for key, sample in zip(keys, samples, strict=True) if key not in claimed}
            order = sorted(free, key=lambda key: digest(seed, key))
            articles: Articles = {key: free[key].article for key in order}
            if by == "article":
                articles = _without_taken(articles, taken)
                taken |= set(filter(None, articles.values()))
            if published := _published_splits(keys, samples):
                with_test = {"test": EVOLVING_TEST_SHARE} if role == "evolving" else {}
                pools = _deal_splits({key: published[key] for key in order}, role_shares | with_test)
            else:
                pools = dict.fromkeys(_test_articles(articles, seed), "test") if role == "evolving" else {}
                rest = {key: article for key, article in articles.items() if key not in pools}
                pools |= (
                    _deal_articles(rest, role_shares, seed)
                    if by == "article"
                    else deal(list(rest), role_shares)
                )
            claimed |= {key: (role, pool) for key, pool in pools.items()}
            shuffled = sorted(
                zip(keys, samples, strict=True), key=lambda pair: digest(seed, pair[0], pair[1].question)
            )
            for key, sample in shuffled:
                owner, pool = claimed.get(key, ("", ""))
                if owner == role and published.get(key) == sample.split:
                    split[pool][role][source].append(sample)
    return split


def shares_articles(split: Split) -> bool:
    """Tell whether an article of a held-out pool is in another pool too."""
    pools = defaultdict(set)
    for pool, roles in split.items():
        for samples in (samples for sources in roles.values() for samples in sources.values()):
            for article in filter(None, {sample.article for sample in samples}):
                pools[article].add(pool)
    return any(len(own) > 1 and own & set(HELD_OUT) for own in pools.values())


def _published_splits(keys: Sequence[str], samples: Sequence[Sample]) -> dict[str, str]:
    """Return each group's published split. Of a group that is in several, only the last split is used."""
    pairs = list(zip(keys, samples, strict=True))
    return {key: split for split in SPLITS for key, sample in pairs if sample.split == split}


def _deal_splits(published: Mapping[str, str], shares: Mapping[str, float]) -> dict[str, str]:
    """Deal each published split to its own pools. The first that there is stands in for a missing one."""
    present, pools = [split for split in SPLITS if split in published.values()], dict[str, str]()
    for split in present:
        stands_for = {split} | (set(SPLITS) - set(present) if split == present[0] else set())
        own = {pool: share for pool, share in shares.items() if HELD_OUT.get(pool, "train") in stands_for}
        keys = [key for key in published if own and published[key] == split]
        pools |= deal(keys, {pool: share / sum(own.values()) for pool, share in own.items()})
    return pools


def _without_taken(articles: Articles, taken: set[str]) -> Articles:
    """Drop the strays of earlier sources' articles. A source that is mostly of those was meant to be."""
    own = {key: article for key, article in articles.items() if article not in taken}
    return own if 2 * len(own) > len(articles) else articles


def _test_articles(articles: Articles, seed: int) -> list[str]:
    """Return the groups of a fifth of the articles. Without two articles, each group is its own."""
    articles = {key: article or key for key, article in articles.items()}
    if len(set(articles.values())) < 2:
        articles = {key: key for key in articles}
    names = _in_order(articles, seed)
    held_out = set(names[: max(1, round(len(names) * EVOLVING_TEST_SHARE))])
    return [key for key, article in articles.items() if article in held_out]


def _deal_articles(articles: Articles, shares: Mapping[str, float], seed: int) -> dict[str, str]:
    """Give each held-out pool whole articles, while there are some to spare, and deal the other groups."""
    if len(set(articles.values())) < 2:
        return deal(list(articles), shares)
    articles = {key: article or key for key, article in articles.items()}
    names, waiting, owners = _in_order(articles, seed), dict(shares), dict[str, str]()
    for pool in (pool for pool in HELD_OUT if pool in shares):
        left = names[len(owners) :]
        if len(left) > 1 and len(waiting) > 1:
            count = min(round(len(names) * waiting.pop(pool)), len(left) - len(waiting))
            owners |= dict.fromkeys(left[: max(1, count)], pool)
    rest = [key for key, article in articles.items() if article not in owners]
    pools = deal(rest, {pool: share / sum(waiting.values()) for pool, share in waiting.items()})
    return pools | {key: owners[article] for key, article in articles.items() if article in owners}


def _in_order(articles: Articles, seed: int) -> list[str]:
    return sorted(set(articles.values()), key=lambda name: digest(seed, "article", name))


def deal(keys: Sequence[str], shares: Mapping[str, float]) -> dict[str, str]:
    """Return each key's pool: the one furthest below its share, so that even a few keys spread out."""
    counts: Counter[str] = Counter()
    pools = {}
    for dealt, key in enumerate(keys, 1):
        pools[key] = pool = max(shares, key=lambda pool: shares[pool] * dealt - counts[pool])
        counts[pool] += 1
    return pools
