"""The part of a user's log that a run replays."""

from math import ceil

from sim.config.schema import MOST_EPISODES, Config
from sim.core.errors import InputError


def replayed_rows(config: Config, length: int) -> slice:
    """Return the rows to replay, of a log of this length. Settings are chosen on the earlier half alone."""
    part = config.stream.part or ("earlier" if config.eval.pool == "validation" else "all")
    if not config.stream.log or part == "all":
        return slice(None)
    if not (half := length // 2):
        raise InputError(f"{config.stream.log} has one row, and so no {part} half.")
    return slice(half) if part == "earlier" else slice(half, None)


def episodes_in_log(config: Config, length: int) -> int:
    """Return how many episodes those rows make."""
    stream = config.stream
    episodes = ceil(len(range(length)[replayed_rows(config, length)]) / stream.size)
    if episodes > MOST_EPISODES:
        raise InputError(
            f"{stream.log} makes {episodes:,} episodes; the limit is {MOST_EPISODES:,}. Raise stream.size."
        )
    return episodes
