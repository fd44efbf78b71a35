"""Rows of a dataset on the Hugging Face hub. Only the wanted split is fetched, and its rows are kept."""

import gzip
import json
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock

from sim.config.data import HubSource
from sim.core.errors import InputError, require_cache
from sim.core.files import DRAFT, cache_path
from sim.core.hashing import digest
from sim.data.rows import Rows, with_label_names

SECONDS_TO_ANSWER = 120
SUFFIX = ".v2.jsonl.gz"
"""The number rises whenever rows are kept in another form, so that the older ones are fetched again."""


def read_hub_rows(source: HubSource) -> Rows:
    """Yield the rows of a hub dataset, from the cache if they have been fetched before."""
    commit = commit_of(source)
    rows = _cached_rows(source, commit) if commit else _fetched_rows(source, None)
    return ((f"row {number}", row) for number, row in rows)


def commit_of(source: HubSource) -> str | None:
    """Return the commit that a source stands for, or None if it names a folder of this machine.

    If the hub is out of reach, that is the commit at which it was last fetched.
    """
    return None if Path(source.hub).is_dir() else _commit_of(source.model_dump_json())


@cache  # So that all runs of a command read one commit.
def _commit_of(described: str) -> str:
    import huggingface_hub

    source = HubSource.model_validate_json(described)
    try:
        info = huggingface_hub.dataset_info(source.hub, revision=source.revision, timeout=SECONDS_TO_ANSWER)
    except Exception as error:
        is_refused = getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404)
        kept = list(_folder(source).glob(f"*{SUFFIX}"))
        if is_refused or not kept:
            raise _refusal(source, error) from error
        return max(kept, key=lambda file: file.stat().st_mtime).name.removesuffix(SUFFIX)
    return str(info.sha)


def _cached_rows(source: HubSource, commit: str) -> Iterator[tuple[int, Any]]:
    file = _folder(source) / f"{commit}{SUFFIX}"
    if not file.exists():
        require_cache(file.parent, "XDG_CACHE_HOME")
        file.parent.chmod(0o700)  # The dataset may be private.
        with FileLock(file.with_name(".lock")):
            if not file.exists():  # Another command may have fetched it meanwhile.
                draft = file.with_name(DRAFT)
                with gzip.open(draft, "wt", compresslevel=1) as lines:
                    lines.writelines(
                        json.dumps(row, default=str) + "\n" for row in _fetched_rows(source, commit)
                    )
                draft.replace(file)
    with gzip.open(file, "rt") as lines:
        yield from map(json.loads, lines)


def _fetched_rows(source: HubSource, commit: str | None) -> Iterator[tuple[int, Any]]:
    import datasets  # Slow to import, and runs on files or on the cache do without it.
    import huggingface_hub

    place = {"split": source.split, "revision": commit, "data_dir": source.folder}
    try:
        # Without streaming, it downloads and expands every split. Only a slice, as train[:10%], needs that.
        streaming = set(source.split).isdisjoint("[+")
        dataset = datasets.load_dataset(source.hub, source.config, **place, streaming=streaming)
        dataset = dataset.select_columns(source.columns) if isinstance(source.columns, list) else dataset
        features = dataset.features or {}
        for number, row in enumerate(islice(dataset, source.rows), 1):
            if source.subsets is None or row.get("subset") in source.subsets:
                yield number, with_label_names(row, features)
    except Exception as error:
        require_cache(Path(datasets.config.HF_DATASETS_CACHE), "HF_DATASETS_CACHE")
        require_cache(Path(huggingface_hub.constants.HF_HUB_CACHE), "HF_HUB_CACHE")
        raise _refusal(source, error) from error


def _folder(source: HubSource) -> Path:
    return cache_path("datasets") / digest(source.model_dump(exclude_defaults=True))


def _refusal(source: HubSource, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:300]
    return InputError(
        f"Cannot get the dataset {source.hub} from the hub or the cache ({cause}). "
        "To use files, set data.dir=FOLDER or the lists under `data`; see docs/data.md."
    )
