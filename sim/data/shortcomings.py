"""What a user should know of a run's data before reading its figures."""

from collections.abc import Iterator

from sim.config.schema import Config
from sim.core.wording import counted
from sim.data.pools import CALIBRATION, LATER, Pools
from sim.data.sources import Corpus

ON_TRAINING_DATA = (
    "There is no data.upstream_test, so {} is measured on a part of data.upstream, the training data. It is "
    "never replayed, but if f_0 was trained on it, the figure says nothing of unseen data."
)


def shortcomings(config: Config, corpus: Corpus, pools: Pools) -> Iterator[str]:
    """Yield a warning for each way in which the pools fall short."""
    stream = pools.stream
    if config.stream.first_part:
        yield from _of_first_part(config, pools)
    elif any(each.split != "test" for each in pools.held_out.get("ukr", ())) and not corpus["upstream_test"]:
        yield ON_TRAINING_DATA.format("ukr")
    if pools.shares_articles:
        by_article = config.data.split_by == "article"
        cause = "a source has too few articles" if by_article else "data.split_by is context"
        yield f"Held-out questions share articles with other pools, which flatters them: {cause}."
    empty = [key for key, samples in pools.held_out.items() if not (samples or key == CALIBRATION)]
    if empty := [key for key in empty if key in ("ukr", LATER) or not config.stream.first_part]:
        yield f"The data has no held-out questions for {', '.join(empty)}, which will be missing."
    if seen := pools.seen_in_log:
        yield f"The log shares a context with {counted(seen, 'held-out question')}, now left out."
    if stream.log and not pools.memory:
        yield "There is no upstream data to replay, or to take a Fisher from."
    for role, samples in (("evolving", stream.evolving), ("ood", stream.ood)):
        if not (stream.log or samples) and (stream.evolving or stream.ood or corpus[role]):
            yield f"The stream has no data.{role} queries; the other kinds take their share."


def _of_first_part(config: Config, pools: Pools) -> Iterator[str]:
    tested = pools.held_out.get("ukr", ())[: config.eval.size]
    own = sum(sample.is_agreement for sample in tested)
    agreement = (
        f" Nobody judged about {own / max(len(tested), 1):.0%} of the queries that ukr is measured on. "
        "There the first version's own answer counts as right, so ukr and nfr partly measure agreement "
        "with it, and fall when an answer changes for the better too."
    )
    yield (
        f"There is no data.upstream, so the first {config.stream.first_part:.0%} of the log stands for what "
        "must not be forgotten." + agreement * bool(own)
    )
    if pools.recurs_in_log:
        yield "Nearly all inputs or contexts of that part come again with feedback, which flatters ukr."
