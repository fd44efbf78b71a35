"""Pools, kept on disk between commands: fitting their contexts tokenises each several times."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from sim.core.files import cache_path, write_whole
from sim.core.hashing import digest
from sim.data.pools import Pools

MOST_KEPT = 16
LAYERS = ("core", "data", "models", "scorers", "tasks")
CODE = [file for layer in LAYERS for file in sorted((Path(__file__).parents[1] / layer).rglob("*.py"))]


def cached_pools(inputs: object, build: Callable[[], Pools]) -> Pools:
    """Return the cached pools, or build and keep them.

    `inputs` is all that `build` depends on, but for code.
    """
    # Its pickle is only hashed. That is quicker than its text, and at worst it differs for equal inputs.
    hashed = hashlib.sha256(pickle.dumps(inputs)).hexdigest()
    key = digest(hashed, [file.read_text(encoding="utf-8") for file in CODE], version("transformers"))
    folder = cache_path("pools")
    codec = TypeAdapter(Pools)
    file = folder / f"{key}.json"
    with suppress(OSError):
        os.utime(file)
    with suppress(OSError, ValidationError):  # A power cut can leave an empty file.
        return codec.validate_json(file.read_bytes())
    pools = build()
    with suppress(OSError):  # A cache that is read-only or full only costs time.
        _keep(file, codec.dump_json(pools))
    return pools


def _keep(file: Path, content: bytes) -> None:
    folder = file.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' data.
    with FileLock(folder / ".lock"):
        write_whole(file, content)
        for stale in sorted(folder.glob("*.json"), key=lambda kept: -kept.stat().st_mtime)[MOST_KEPT:]:
            stale.unlink()
