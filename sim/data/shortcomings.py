"""What a user should know of a run's data before reading its figures."""

from collections.abc import Iterator, Sequence

from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.data.pools import CALIBRATION, LATER, Pools
from sim.data.sources import Corpus

ON_TRAINING_DATA = (
    "There is no data.upstream_test, so {} is measured on a part of data.upstream, the training data. It is "
    "never replayed, but if f_0 was trained on it, the figure says nothing of unseen data."
)
ENOUGH_ANSWERS = 30
"""With fewer known answers in a part of a log, only a very large gain stands out from noise."""
FEWEST_ANSWERS = 10
"""With fewer among the replayed queries, a comparison has nothing to choose by."""
ENOUGH_OF_A_KIND = 5
"""With fewer thumbs-up or corrections among the held-out queries, the bounds on a gain are very wide."""


def shortcomings(config: Config, corpus: Corpus, pools: Pools) -> Iterator[str]:
    """Yield a warning for each way in which the pools fall short."""
    stream = pools.stream
    if config.stream.holds_out:
        yield from _of_feedback(pools)
    if config.stream.first_part:
        yield from _of_first_part(config, pools)
    elif (
        any(sample.split != "test" for sample in pools.held_out.get("ukr", ()))
        and not corpus["upstream_test"]
    ):
        yield ON_TRAINING_DATA.format("ukr")
    if pools.shares_articles:
        by_article = config.data.split_by == "article"
        cause = "a source has too few articles" if by_article else "data.split_by is context"
        yield f"Held-out questions share articles with other pools, which flatters them: {cause}."
    expected = ("ukr", LATER) if config.stream.first_part else pools.held_out.keys() - {CALIBRATION}
    empty = [key for key, samples in pools.held_out.items() if key in expected and not samples]
    if empty:
        yield f"The data has no held-out questions for {', '.join(empty)}, which will be missing."
    if pools.seen_in_log:
        seen = counted(pools.seen_in_log, "held-out question")
        yield f"The log shares a context with {seen}, now left out."
    if stream.log and not pools.memory:
        yield "There is no upstream data to replay, or to take a Fisher from."
    for role, samples in (("evolving", stream.evolving), ("ood", stream.ood)):
        if not (stream.log or samples) and (stream.evolving or stream.ood or corpus[role]):
            yield f"The stream has no data.{role} queries; the other kinds take their share."


def check_enough_to_compare(config: Config, pools: Pools) -> None:
    """Refuse a comparison on a log with so little feedback that no result could support a decision."""
    known = sum(sample.judged for sample in pools.stream.log)
    if config.stream.holds_out and known < FEWEST_ANSWERS:
        raise InputError(
            f"{config.stream.log} has too little feedback to tell whether to update: only {known} of the "
            f"{counted(len(pools.stream.log), 'query', 'queries')} to replay have a correction, a label or a "
            f"thumbs-up. A comparison needs {FEWEST_ANSWERS}, and a few hundred to see a gain of 5 points. "
            "Give the right answer for more of them. `evolvesim run --log` simulates it as it is."
        )


def _of_feedback(pools: Pools) -> Iterator[str]:
    """Yield a warning for each way in which a log's feedback may be too little to decide by."""
    replayed = sum(sample.judged for sample in pools.stream.log)
    held_out = len(pools.held_out[LATER])
    if min(replayed, held_out) < ENOUGH_ANSWERS:
        yield (
            f"The log may have too little feedback to tell whether to update: {replayed:,} replayed and "
            f"{held_out:,} held-out queries have a known answer. With fewer than {ENOUGH_ANSWERS} of either, "
            "only a very large gain stands out from noise."
        )
    if pools.stream.later:
        yield from _of_replies(pools.stream.later)


def _of_replies(later: Sequence[Sample]) -> Iterator[str]:
    """Yield a warning for each kind of feedback that the held-out logged replies lack."""
    replies = [sample for sample in later if sample.logged]
    known = [sample for sample in replies if sample.judged]
    corrected = sum(map(_is_corrected, known))
    right = len(known) - corrected
    wrong = corrected + sum(bool(sample.rejected) for sample in replies if not sample.judged)
    unjudged = sum(not (sample.judged or sample.rejected) for sample in later)
    if right + unjudged < min(ENOUGH_OF_A_KIND, wrong):
        yield (
            f"Of the {len(replies):,} held-out logged replies, {wrong:,} are errors, so the log may have too "
            "little feedback to tell what an update breaks. Export the queries that got no complaint too."
        )
    elif unjudged and right < ENOUGH_OF_A_KIND:
        yield (
            f"Of the held-out logged replies, {_only(right)} known to be right, which is too little "
            "feedback to tell what an update breaks. Unchecked changes will count against it."
        )
    if len(known) < len(replies) and corrected < ENOUGH_OF_A_KIND:
        yield (
            f"Of the held-out logged replies, {_only(corrected)} corrected, which is too little "
            "feedback to tell what an update fixes. A bare thumbs-down does not say what is right."
        )


def _only(count: int) -> str:
    return {0: "none is", 1: "only one is"}.get(count, f"only {count} are")


def _is_corrected(sample: Sample) -> bool:
    """Tell whether a sample's right answer differs from its logged reply, other than in case."""
    answers = [answer.casefold() for answer in sample.answers]
    return sample.rejected is not None and sample.rejected.casefold() not in answers


def _of_first_part(config: Config, pools: Pools) -> Iterator[str]:
    tested = pools.held_out.get("ukr", ())[: config.eval.size]
    agreed = sum(sample.is_agreement for sample in tested)
    agreement = (
        f" Nobody judged {agreed:,} of the {len(tested):,} queries that ukr is measured on. "
        "There the first version's own answer counts as right, so ukr and nfr partly measure agreement "
        "with it, and fall when an answer changes for the better too."
    )
    yield (
        f"There is no data.upstream, so the first {config.stream.first_part:.0%} of the log stands for what "
        "must not be forgotten." + (agreement if agreed else "")
    )
    if pools.recurs_in_log:
        yield "Nearly all inputs or contexts of that part come again with feedback, which flatters ukr."
