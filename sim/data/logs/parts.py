"""The parts of a log, by time: what stands in for upstream data, what is replayed, and what is held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf

from sim.config.schema import MOST_EPISODES, Config
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.data.split import assign, shuffled

SHARES = {"memory": 0.4, "test": 0.3, "calibration": 0.3}
LEAST_FRESH_SHARE = 0.2
"""The share of the first part's groups that must get no later feedback, to fill the held-out pools."""


@dataclass(frozen=True)
class Parts:
    """The places of each part's rows."""

    first: range
    replayed: range
    later: range


def parts_of_log(config: Config, length: int) -> Parts:
    """Split a log of this length by time. Settings are never chosen on the rows that test the choice."""
    stream, is_tuning = config.stream, config.eval.pool == "validation"
    first, end = round(length * stream.first_part), length
    if stream.part == "all" or not stream.log:
        return Parts(range(first), range(length), range(0))
    if stream.last_part:
        if is_tuning:
            end -= round(length * stream.last_part)
        start = end - round(end * stream.last_part)
        parts = Parts(range(first), range(first, start), range(start, end))
    else:
        half, part = first + (length - first) // 2, stream.part or ("earlier" if is_tuning else "all")
        replayed = range(half if part == "later" else first, half if part == "earlier" else length)
        parts = Parts(range(first), replayed, range(0))
    if not parts.replayed or (stream.last_part and not parts.later):
        raise InputError(f"{stream.log} has {counted(length, 'row')}, which is too few to be parted.")
    return parts


def episodes_in_log(config: Config, length: int) -> int:
    """Return how many episodes the replayed rows make."""
    stream = config.stream
    episodes = ceil(len(parts_of_log(config, length).replayed) / stream.size)
    if episodes > MOST_EPISODES:
        raise InputError(
            f"{stream.log} makes {episodes:,} episodes; the limit is {MOST_EPISODES:,}. Raise stream.size."
        )
    return episodes


@dataclass(frozen=True)
class LogPools:
    """A log's samples, by their use. The first three are from its first part."""

    memory: list[Sample]
    test: list[Sample]
    calibration: list[Sample]
    replayed: list[Sample]
    later: list[Sample]
    """The held-out queries whose right answer is known, in a seeded order."""
    all_later: list[Sample]
    """The held-out queries, whatever their feedback, if there are logged replies to compare with."""
    recurs: bool
    """Whether the test and calibration pools have groups that the run gets feedback on."""


def split_log(config: Config, log: Sequence[Sample], group: Callable[[Sample], str]) -> LogPools:
    """Split a log into its pools. In those of the first part, an unjudged sample still lacks f_0's answer."""
    parts, seed = parts_of_log(config, len(log)), config.data.split_seed
    # Whichever part is replayed, or one run's memory would be another's test set.
    learned = [sample for sample in log[len(parts.first) :] if sample.judged]
    later = [log[index] for index in parts.later]
    cutoff = later[0].time if later and later[0].time is not None else inf
    first_end = log[len(parts.first)].time if len(log) > len(parts.first) else None

    def as_known_at(time: float | None, sample: Sample) -> Sample:
        is_late = time is not None and (sample.feedback_time or 0) > time
        return replace(sample, answers=(), judged=False, rejected=None, comment=None) if is_late else sample

    first = _one_of_each([as_known_at(cutoff, log[index]) for index in parts.first])
    keys = shuffled(set(map(group, first)), seed)
    taught = set(map(group, learned))
    corrected = {sample.query for sample in learned}
    fresh = [key for key in keys if key not in taught]
    recurs = len(fresh) < LEAST_FRESH_SHARE * len(keys)
    if recurs:
        owners = assign(keys, SHARES)
    else:  # Groups that recur go to the memory, and count towards its share.
        owners = assign(fresh[: round(len(keys) * (1 - SHARES["memory"]))], {"test": 0.5, "calibration": 0.5})

    def pool(name: str) -> list[Sample]:
        samples = [sample for sample in first if owners.get(group(sample), "memory") == name]
        if name == "memory":  # Or it would teach, from the start, what is only corrected during the replay.
            samples = [as_known_at(first_end, sample) for sample in samples]
        else:  # Or learning the right answer would count as forgetting f_0's.
            samples = [sample for sample in samples if sample.judged or sample.query not in corrected]
        if name == "test" and 0 in parts.replayed:
            samples = [sample for sample in samples if not sample.judged]
        samples = shuffled(samples, seed, lambda sample: [sample.query])[: config.data.pool_size]
        return [
            replace(sample, kind="upstream", source="first part of the log", is_agreement=not sample.judged)
            for sample in samples
        ]

    def replayed(index: int) -> Sample:
        sample = log[index]
        is_kept_back = index in parts.first and owners.get(group(sample)) == "calibration"
        is_late = (sample.feedback_time or 0) > cutoff
        return replace(sample, feedback_time=inf) if is_kept_back or is_late else sample

    tested = [replace(sample, source="later part of the log") for sample in later if sample.judged]
    return LogPools(
        memory=pool("memory"),
        test=pool("test"),
        calibration=pool("calibration"),
        replayed=[replayed(index) for index in parts.replayed],
        later=shuffled(tested, seed, lambda sample: [sample.id]),
        all_later=later if any(sample.logged for sample in later) else [],
        recurs=recurs,
    )


def _one_of_each(samples: Sequence[Sample]) -> list[Sample]:
    """Return one copy of each query: the newest with a right answer, or else with a thumbs-down."""
    by_worth = sorted(
        samples, key=lambda sample: (sample.judged, sample.rejected is not None and not sample.judged)
    )
    return list({sample.query: sample for sample in by_worth}.values())
