"""Whether saved results belong to the command that wants to go on from them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sim.config.data import is_source_list
from sim.config.layers import Layer, flatten, nest, read_yaml
from sim.config.schema import Config
from sim.results.storage.directory import CONFIG_FILE
from sim.results.storage.fisher_file import FISHER_OPTION
from sim.results.storage.migrations import earlier_defaults

PATHS = (
    "model.name",
    "model.revision",
    "stream.log",
    "stream.feedback",
    "stream.served",
    "start_from",
    "data.dir",
    "data.layout",
)
"""The keys that name a file or a folder, beside the lists of sources."""
FINGERPRINTS = {
    "model": "the model",
    "data": "the data",
    "start": "the run that it starts from",
    "judging": "the way in which the data's answers are judged",
    "comments": "a comment in the log",
    "components": "your own task, scorer, metric or stream",
    "code": "your own code or Fisher file",
    "imports": "a module that your own code imports",
}


def inherited_settings(directory: str | Path | None) -> Layer:
    """Return the lowest layer of a command that goes on in `directory`, so that its pools and stream stay."""
    file = Path(directory or "").expanduser() / CONFIG_FILE
    saved = flatten(read_yaml(file, "config")) if directory and file.is_file() else {}
    return Layer(nest(earlier_defaults(saved)))


def changed_settings(
    saved: Mapping[str, Any], config: Config, ignored: Sequence[str] = (), files_may_move: bool = True
) -> str:
    """Describe how `config` differs from a saved one outside the `ignored` keys and sections, if it does.

    Files move, as a Ray job's do. A caller that allows this must also ask `changed_inputs`.
    """
    old, new = flatten(saved), flatten(config.model_dump(mode="json"))
    if files_may_move:
        old, new = _without_places(old), _without_places(new)
    return "; ".join(
        f"{key} was {old[key]!r}, and is now {value!r}"
        for key, value in new.items()
        if old.get(key, value) != value and not {key, key.partition(".")[0]} & set(ignored)
    )


def changed_inputs(saved: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Describe which of the fingerprints that both have differ, if any do."""
    return "; ".join(
        f"{name} has changed"
        for key, name in FINGERPRINTS.items()
        if key in now and saved.get(key, now[key]) != now[key]
    )


def _without_places(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the settings that no fingerprint covers. Of a user's class, that is its name."""
    kept = {
        key: value
        for key, value in settings.items()
        if not (key in PATHS or is_source_list(key) or key.endswith(FISHER_OPTION))
    }
    for key in filter(kept.get, ("strategy", "trigger", "task", "scorer", "metrics", "stream.source")):
        parts = kept[key].split("+") if key in ("strategy", "trigger") else kept[key]
        listed = [parts] if isinstance(parts, str) else parts
        kept[key] = "+".join(sorted(re.sub(r".*\.py:", "", part) for part in listed))
    return kept
