"""A version's responders, as files in a folder."""

import json
import pkgutil
import sys
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from cluster.plugins import send_by_value
from cluster.rank import SavedResponder, save_responder
from cluster.training.snapshot import Snapshot
from sim.core.files import RESPONDER
from sim.results.storage.migrations import FORMAT, read_format_1_policy, read_versioned
from strategies import Responder
from strategies.registry import find, split

RESPONDERS = "responders.json"


def responder_files(responders: Sequence[SavedResponder], folder: Path) -> dict[Path, Snapshot]:
    """Return the state of each responder, by the file in `folder` that holds it."""
    return {folder / RESPONDER.format(place): state for place, (_, state) in enumerate(responders)}


def write_responders(responders: Sequence[SavedResponder], folder: Path, **more: Any) -> None:
    """Write responders into `folder`, with an index that names their classes and holds `more`."""
    for path, state in responder_files(responders, folder).items():
        state.write(path)
    classes = [[kind.__module__, kind.__qualname__] for kind, _ in responders]
    (folder / RESPONDERS).write_text(json.dumps({"format": FORMAT, "classes": classes, **more}))


def read_responders(folder: Path, strategy: str) -> list[SavedResponder]:
    """Return the responders in `folder`, if it has any. `strategy` is the one that made them."""
    if policy := read_format_1_policy(folder):
        return [save_responder(policy)]
    classes = read_versioned(folder / RESPONDERS)["classes"] if (folder / RESPONDERS).exists() else ()
    return [
        (_find_class(strategy, *names), Snapshot.read(folder / RESPONDER.format(place)))
        for place, names in enumerate(classes)
    ]


def _find_class(strategy: str, module: str, name: str) -> type[Responder]:
    if module.partition(".")[0] == "strategies":
        return pkgutil.resolve_name(f"{module}:{name}")
    # Loading the strategy also imports the modules beside its file.
    parts = [find(part)[1] for part in split(strategy)]
    send_by_value(parts)
    if not module.startswith("_evolvesim_"):  # Such a name changes with the file's content.
        return pkgutil.resolve_name(f"{module}:{name}")
    for file in (sys.modules[part.__module__] for part in parts):
        if hasattr(file, name.partition(".")[0]):
            return reduce(getattr, name.split("."), file)  # type: ignore[return-value]
    raise LookupError(f"the strategy's file no longer defines {name}")
