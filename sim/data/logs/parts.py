"""The parts of a log, by time: what stands in for upstream data, what is replayed, and what is held out."""

from dataclasses import dataclass
from math import ceil

from sim.config.schema import MOST_EPISODES, Config
from sim.core.errors import InputError
from sim.core.wording import counted


@dataclass(frozen=True)
class Parts:
    """The places of each part's rows."""

    first: range
    replayed: range
    later: range


def parts_of_log(config: Config, length: int) -> Parts:
    """Part a log of this length. Settings are never chosen on the rows that test the choice."""
    stream, is_tuning = config.stream, config.eval.pool == "validation"
    first, end = round(length * stream.first_part), length
    if stream.part == "all" or not stream.log:
        return Parts(range(first), range(length), range(0))
    if stream.last_part:
        end -= round(length * stream.last_part) * is_tuning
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
