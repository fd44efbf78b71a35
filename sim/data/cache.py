"""What is kept on disk between commands: pools, and an outline of the corpus that they were built from.

Fitting a context tokenises it several times. With its pools at hand, a run needs none of a corpus's samples.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from sim.config.data import DataConfig, HubSource
from sim.core.errors import InputError
from sim.core.files import cache_path, write_whole
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.hub import commit_of
from sim.data.pools import Pools
from sim.data.sources import Corpus, KnownSamples, Source, fingerprint, origin_of

T = TypeVar("T")
Outline = dict[str, dict[str, tuple[int, str]]]
"""The size and the fingerprint of each source of a corpus, by role."""

MOST_KEPT = 16
LAYERS = ("core", "data", "models", "scorers", "tasks")
CODE = [file for layer in LAYERS for file in sorted((Path(__file__).parents[1] / layer).rglob("*.py"))]


class KnownCorpus(dict[str, dict[str, KnownSamples]]):
    """A corpus that has been read before. Its `key` is a hash of all that it depends on."""

    def __init__(self, key: str) -> None:
        self.key = key


def cached_pools(inputs: object, build: Callable[[], Pools]) -> Pools:
    """Return the cached pools, or build and keep them.

    `inputs` is all that `build` depends on, but for code.
    """
    # Its pickle is only hashed. That is quicker than its text, and at worst it differs for equal inputs.
    pickler = pickle.Pickler(pickled := io.BytesIO())
    pickler.dispatch_table = {KnownCorpus: lambda corpus: (str, (corpus.key,))}
    pickler.dump(inputs)
    key = digest(hashlib.sha256(pickled.getbuffer()).hexdigest(), _code(), version("transformers"))
    return _cached(cache_path("pools") / f"{key}.json", TypeAdapter(Pools), build)


def cached_corpus(
    data: DataConfig, sources: Sequence[Source], read: Callable[[], Corpus]
) -> Mapping[str, Mapping[str, Sequence[Sample]]]:
    """Return the corpus. If these very sources have been read before, `read` waits until a sample is needed.

    Args:
        data: All the settings that `read` depends on.
        sources: All the files and datasets that it reads.
        read: Reads the corpus, by no code but this package's.
    """
    contents = list(takewhile(bool, map(_content_of, sources)))
    if len(contents) < len(sources):
        return read()
    key = digest(data.model_dump(mode="json"), contents, _code())

    @cache
    def corpus() -> Corpus:
        found = read()
        if list(map(_content_of, sources)) != contents:
            raise InputError("A data file changed while it was being read. Use a copy of it.")
        return found

    def samples_of(role: str, name: str) -> Sequence[Sample]:
        return corpus()[role][name]

    outline = _cached(cache_path("corpora") / f"{key}.json", TypeAdapter(Outline), lambda: _outline(corpus()))
    known = KnownCorpus(key)
    for role, by_name in outline.items():
        known[role] = {
            name: KnownSamples(size, hashed, partial(samples_of, role, name))
            for name, (size, hashed) in by_name.items()
        }
    return known


def _outline(corpus: Corpus) -> Outline:
    return {
        role: {name: (len(samples), fingerprint(samples)) for name, samples in by_name.items()}
        for role, by_name in corpus.items()
    }


def _content_of(source: Source) -> str | None:
    """Return a file's hash or a dataset's commit, or None if it is neither."""
    if isinstance(source, HubSource):
        return commit_of(source)
    path = Path(origin_of(source))
    with suppress(OSError):  # Reading it reports that.
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _code() -> str:
    return digest([file.read_text(encoding="utf-8") for file in CODE])


def _cached(file: Path, codec: TypeAdapter[T], make: Callable[[], T]) -> T:
    with suppress(OSError):
        os.utime(file)
    with suppress(OSError, ValidationError):  # A power cut can leave an empty file.
        return codec.validate_json(file.read_bytes())
    made = make()
    with suppress(OSError):  # A cache that is read-only or full only costs time.
        _keep(file, codec.dump_json(made))
    return made


def _keep(file: Path, content: bytes) -> None:
    folder = file.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' data.
    with FileLock(folder / ".lock"):
        write_whole(file, content)
        for stale in sorted(folder.glob("*.json"), key=lambda kept: -kept.stat().st_mtime)[MOST_KEPT:]:
            stale.unlink()
