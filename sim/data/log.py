"""A user's own queries, in the order in which they came."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from pathlib import Path

from sim.config.schema import MOST_EPISODES, StreamConfig
from sim.data.files import read_rows
from sim.data.layouts import Logged, to_records
from sim.data.records import Record
from sim.errors import InputError


def read_log(path: str) -> Sequence[Record]:
    """Every config of a comparison or a sweep asks for it, so the last reading is kept."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"stream.log={path} is a folder. Give one file.")
    return _read(file, (file.stat().st_mtime_ns, file.stat().st_size) if file.exists() else None)


def episodes_in_log(stream: StreamConfig) -> int:
    assert stream.log
    episodes = ceil(len(read_log(stream.log)) / stream.size)
    if episodes > MOST_EPISODES:
        raise InputError(
            f"{stream.log} makes {episodes:,} episodes; the limit is {MOST_EPISODES:,}. Raise stream.size."
        )
    return episodes


@lru_cache(maxsize=1)
def _read(file: Path, stamp: tuple[int, int] | None) -> Sequence[Record]:
    return to_records(read_rows(file), str(file), Logged)
