"""What a user should know of a run's data before reading its figures."""

from collections.abc import Iterator

from sim.config.schema import Config
from sim.core.wording import counted
from sim.data.pools import Pools
from sim.data.sources import Corpus

ON_TRAINING_DATA = (
    "There is no data.upstream_test, so {} is measured on a part of data.upstream, the training data. It is "
    "never replayed, but if f_0 was trained on it, the figure says nothing of unseen data."
)


def shortcomings(config: Config, corpus: Corpus, pools: Pools) -> Iterator[str]:
    """Yield a warning for each way in which the pools fall short."""
    stream = pools.stream
    if pools.held_out.get("ukr") and not corpus["upstream_test"]:
        yield ON_TRAINING_DATA.format("ukr")
    if pools.shares_articles:
        by_article = config.data.split_by == "article"
        cause = "a source has too few articles" if by_article else "data.split_by is context"
        yield f"Held-out questions share articles with other pools, which flatters them: {cause}."
    if empty := [key for key, samples in pools.held_out.items() if not samples]:
        yield f"The data has no held-out questions for {', '.join(empty)}, which will be missing."
    if seen := pools.seen_in_log:
        yield f"The log shares a context with {counted(seen, 'held-out question')}, now left out."
    if stream.log and not pools.memory:
        yield "There is no upstream data to replay, or to take a Fisher from."
    for role, samples in (("evolving", stream.evolving), ("ood", stream.ood)):
        if not (stream.log or samples) and (stream.evolving or stream.ood or corpus[role]):
            yield f"The stream has no data.{role} queries; the other kinds take their share."
