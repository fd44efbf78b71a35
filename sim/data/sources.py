"""Which files and datasets fill a task's roles, and their rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sim.config.data import GENERATED, ColumnsConfig, DataConfig, FileSource, HubSource
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.files import Readers, read_rows
from sim.data.hub import read_hub_rows
from sim.data.rows import Rows

Source = str | FileSource | HubSource
Corpus = dict[str, dict[str, list[Sample]]]
"""Samples by role, and then by source."""
WANTED = {"upstream": "the data that your model was trained on", "facts": "your files of corrections"}


@dataclass(frozen=True)
class DefaultSources:
    """The sources that fill each role whose list under `data` is null."""

    in_dir: Mapping[str, Sequence[str]] = field(default_factory=dict)
    on_hub: Mapping[str, Sequence[HubSource]] = field(default_factory=dict)
    generated: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class KnownSamples(Sequence[Sample]):
    """A source's samples that an earlier command has read. They are read again only if one is asked for."""

    size: int
    fingerprint: str
    read: Callable[[], Sequence[Sample]]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, place: Any) -> Any:
        return self.read()[place]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.read())


def listed_sources(
    data: DataConfig, roles: Sequence[str], defaults: DefaultSources, needs_first: bool = True
) -> Iterator[tuple[str, Source]]:
    """Yield each role with each of its sources. Files come first, so a mistake shows before any download."""

    def sources_of(role: str) -> Sequence[Source]:
        given = data.sources(role)
        if given is not None:
            return [_with_encoding(source, data.encoding) for source in given]
        if data.dir is not None:
            if not Path(data.dir).is_dir():
                raise InputError(f"data.dir={data.dir} is not a folder.")
            zipped = [Path(data.dir, name) for name in defaults.in_dir.get(role, ())]
            return [str(file.with_suffix("") if file.with_suffix("").exists() else file) for file in zipped]
        if data.corpus == "generated":
            return [GENERATED + name for name in defaults.generated.get(role, ())]
        return defaults.on_hub.get(role, ()) if data.corpus == "hub" else []

    listed = [(role, source) for role in roles for source in sources_of(role)]
    if needs_first and all(role != roles[0] for role, _ in listed):
        ways = {
            "data.dir": defaults.in_dir,
            "data.corpus=hub": defaults.on_hub,
            "data.corpus=generated": defaults.generated,
        }
        built_in = " or ".join(setting for setting, sources in ways.items() if sources)
        hint = f" To use the built-in data instead, set {built_in}." if built_in else ""
        raise InputError(f"data.{roles[0]} is empty. List {WANTED.get(roles[0], 'its files')}.{hint}")
    for role, source in sorted(listed, key=lambda entry: isinstance(entry[1], HubSource)):
        if listed.count((role, source)) > 1:
            raise InputError(f"data.{role} lists {origin_of(source)} twice.")
        yield role, source


def source_name(source: Source) -> str:
    """Return the short name of a source: a file's stem, or a hub dataset with its split."""
    if isinstance(source, HubSource):
        return f"{source.hub}:{source.split}"
    path = origin_of(source)
    return path if path.startswith(GENERATED) else Path(Path(path).name.removesuffix(".gz")).stem


def origin_of(source: Source) -> str:
    """Return a source as a message names it: a file's path, or a hub dataset's name."""
    if isinstance(source, str):
        return source
    return source.hub if isinstance(source, HubSource) else source.file


def columns_of(source: Source) -> ColumnsConfig | None:
    """Return the columns that are named for this source alone, if any."""
    return (
        source.columns if not isinstance(source, str) and isinstance(source.columns, ColumnsConfig) else None
    )


def rows_of(source: Source, readers: Readers) -> Rows:
    """Return the rows of a file or a hub dataset."""
    if isinstance(source, HubSource):
        return read_hub_rows(source)
    return read_rows(Path(origin_of(source)), readers, None if isinstance(source, str) else source.encoding)


def fingerprint(samples: Sequence[Sample]) -> str:
    """Return a hash of a source's samples, whatever the form of its file."""
    if isinstance(samples, KnownSamples):
        return samples.fingerprint
    return digest(
        [(sample.id, sample.question, sample.chat or sample.context, sample.answers) for sample in samples]
    )


def _with_encoding(source: Source, encoding: str | None) -> Source:
    """Give a file that the user has listed the `encoding`, unless it has its own."""
    if not encoding or isinstance(source, HubSource) or origin_of(source).startswith(GENERATED):
        return source
    file = FileSource(file=source) if isinstance(source, str) else source
    return file.model_copy(update={"encoding": file.encoding or encoding})
