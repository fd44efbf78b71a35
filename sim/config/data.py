"""The `data` section of a config. A field's docstring is its entry in docs/config.md."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, FiniteFloat, Tag, TypeAdapter

from cluster.config import Section
from strategies.loading import located


def absolute(path: str) -> str:
    """Return `path` made absolute, so that a saved config runs from any folder."""
    return str(Path(path).expanduser().absolute())


def as_list(value: Any) -> Any:
    """Return a list as it is, and anything else as a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _quoted(revision: Any) -> Any:
    if isinstance(revision, int | float):
        raise ValueError("it was read as a number, which may have lost digits. Put it in quotes")
    return revision


Revision = Annotated[str, Field(min_length=1), BeforeValidator(_quoted)]


GENERATED = "generated:"
NO_COLUMN = "none"
ROLES = ("upstream", "upstream_test", "evolving", "evolving_test", "ood", "facts")
"""The lists under `data` that the built-in tasks read. A task's `data_roles` may name any other."""

ColumnName = Annotated[
    str, BeforeValidator(lambda name: str(name).strip().lower() if type(name) in (str, int) else name)
]


class ColumnsConfig(Section):
    """The `data.columns` section: where a log keeps each field, if not under a usual name."""

    id: ColumnName | None = None
    """The column of ids. For every field, null looks for the usual names, and `none` for no column."""
    time: ColumnName | None = None
    """The column of times, by which the rows are ordered."""
    input: ColumnName | None = None
    """The column of questions, prompts or messages. A dotted name, as `body.text`, leads into an object."""
    context: ColumnName | None = None
    """The column of contexts."""
    answer: ColumnName | None = None
    """The column of right answers or corrections."""
    rejected: ColumnName | None = None
    """The column of replies that are known to be wrong."""
    reply: ColumnName | None = None
    """The column of the replies that were served."""
    rating: ColumnName | None = None
    """The column of thumbs, stars or scores for those replies."""
    comment: ColumnName | None = None
    """The column of what users wrote about those replies."""
    kind: ColumnName | None = None
    """The column that says which kind a query is of."""

    @property
    def given(self) -> dict[str, str]:
        """The names that are set, by field."""
        return {field: name for field, name in self if name}


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError as error:
        raise ValueError(
            "Python knows no such encoding of text. Common ones are cp1252 and utf-16"
        ) from error
    return name


def _has_two_ends(scale: tuple[float, float]) -> tuple[float, float]:
    if scale[0] == scale[1]:
        raise ValueError("the worst and the best rating must differ")
    return scale


def _located_class(reference: str) -> str:
    if not re.search("[.:]", reference):
        raise ValueError("give a class, as in my_file.py:MyLayout. The built-in layouts need no naming")
    return located(reference)


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class FileSource(Section):
    """A file with columns or an encoding of its own, as an entry of a list under `data`."""

    file: Annotated[str, Field(min_length=1), AfterValidator(absolute)]
    columns: ColumnsConfig | None = None
    """It takes the place of `data.columns`."""
    encoding: Encoding | None = None
    """It takes the place of `data.encoding`."""


class HubSource(Section):
    """A dataset on the Hugging Face hub, as an entry of a list under `data`."""

    hub: str
    split: str = "train"
    config: str | None = None
    revision: Revision | None = None
    """A branch, a tag or a commit; null for the main branch."""
    folder: str | None = None
    """Read only this folder of the dataset's repository."""
    subsets: list[str] | None = None
    """Keep only the rows whose `subset` column is one of these."""
    columns: list[str] | ColumnsConfig | None = None
    """A list of the only columns to keep, or the column of each field, in place of `data.columns`."""
    rows: int | None = Field(None, ge=1)
    """Take only the first rows, and do not download the rest."""


def _as_sources(value: Any) -> Any:
    """Return `value` as a list of sources. `owner/name` is a hub dataset unless its folder exists here."""

    def source(entry: Any) -> Any:
        if not isinstance(entry, str | Path) or str(entry).startswith(GENERATED):
            return entry
        if re.fullmatch(r"\w[\w.-]*/[\w-]+", str(entry)) and not Path(entry).parent.exists():
            return {"hub": str(entry)}
        return absolute(str(entry))

    return [source(entry) for entry in as_list(value)]


def _kind_of_source(entry: Any) -> str:
    if isinstance(entry, FileSource) or (isinstance(entry, dict) and "file" in entry):
        return "file"
    return "hub" if isinstance(entry, dict | HubSource) else ""


Source = Annotated[
    Annotated[str, Tag("")] | Annotated[FileSource, Tag("file")] | Annotated[HubSource, Tag("hub")],
    Discriminator(_kind_of_source),
]
Sources = Annotated[list[Source], BeforeValidator(_as_sources)]
_OPTIONAL_SOURCES: TypeAdapter[list[Source] | None] = TypeAdapter(Sources | None)


class DataKeys(Section):
    """The keys that every `data` section has."""

    upstream: Sources | None = None
    """What the model was trained on. It fills the replay memory and the stream's upstream queries."""
    upstream_test: Sources | None = None
    """Held-out upstream data. If empty, the test set is split from `data.upstream`."""
    evolving: Sources | None = None
    """Answerable and unanswerable questions, which may be empty; or the dialogues."""
    evolving_test: Sources | None = None
    """Held-out dialogues. If empty, they are split from `data.evolving`."""
    ood: Sources | None = None
    """Out-of-distribution questions, a domain for each source. May be empty."""
    facts: Sources | None = None
    """Files of corrections, for `task=facts`."""
    dir: Annotated[str, AfterValidator(absolute)] | None = None
    """A folder of dataset files, which supplies each of these lists that is null."""
    corpus: Literal["none", "generated", "hub"] = "none"
    """What supplies a null list when there is no `data.dir`. Data of your own switches a base's off."""
    split_by: Literal["article", "context"] = "article"
    """What the held-out pools take whole. `context` lets them share articles with the stream."""
    split_seed: int = 0
    """The seed by which the data is split into the stream, the test sets and the other pools."""
    pool_size: int = Field(10_000, ge=1)
    """The most samples that a pool takes from one source."""
    columns: ColumnsConfig = ColumnsConfig()
    layout: Annotated[str, AfterValidator(_located_class)] | None = None
    """Your own layout of rows, as `my_file.py:MyLayout`. It is tried before the built-in ones."""
    encoding: Encoding | None = None
    """The encoding of your text files, such as `cp1252` or `utf-16`; null for UTF-8."""
    rating_scale: Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_has_two_ends)] | None = None
    """A log's worst and best rating, as `[0, 10]`; null for thumbs, or 1 to 5, 1 to 10 or 0 to 1."""
    day_first: bool | None = None
    """Whether a log's 03/04/2026 is in April; null lets its other dates decide."""


class DataConfig(DataKeys, extra="allow"):
    """The `data` section: the sources, and how they are split into pools."""

    def sources(self, role: str) -> list[Source] | None:
        """Return the list `data.ROLE`, or None if it is null."""
        return _OPTIONAL_SOURCES.validate_python(dict(self).get(role))


def is_source_list(key: str) -> bool:
    """Tell whether a dotted key names a list of sources: a built-in one, or one that a task adds."""
    section, _, path = key.partition(".")
    name = path.partition(".")[0]
    return section == "data" and bool(name) and (name in ROLES or name not in DataKeys.model_fields)
