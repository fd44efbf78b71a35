"""A user's own queries, in the order in which they came."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from pathlib import Path

from sim.config.schema import MOST_EPISODES, Config
from sim.data.files import read_rows
from sim.data.layouts import to_records
from sim.data.records import Record
from sim.errors import InputError


def read_log(path: str) -> Sequence[Record]:
    """Every config of a comparison or a sweep asks for it, so the last reading is kept."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"stream.log={path} is a folder. Give one file.")
    return _read(file, (file.stat().st_mtime_ns, file.stat().st_size) if file.exists() else None)


def replayed_rows(config: Config) -> slice:
    """Return the part of the log that a run replays. Settings are chosen on the earlier half alone."""
    part = config.stream.part or ("earlier" if config.eval.pool == "validation" else "all")
    if not config.stream.log or part == "all":
        return slice(None)
    if not (half := len(read_log(config.stream.log)) // 2):
        raise InputError(f"{config.stream.log} has one row, and so no {part} half.")
    return slice(half) if part == "earlier" else slice(half, None)


def episodes_in_log(config: Config) -> int:
    stream = config.stream
    assert stream.log
    episodes = ceil(len(read_log(stream.log)[replayed_rows(config)]) / stream.size)
    if episodes > MOST_EPISODES:
        raise InputError(
            f"{stream.log} makes {episodes:,} episodes; the limit is {MOST_EPISODES:,}. Raise stream.size."
        )
    return episodes


@lru_cache(maxsize=1)
def _read(file: Path, stamp: tuple[int, int] | None) -> Sequence[Record]:
    return to_records(read_rows(file), str(file), is_log=True)
