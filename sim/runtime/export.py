"""A version as a run's `model/` folder."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_model

from cluster.rank import SavedResponder, save_responder
from cluster.snapshot import Snapshot
from sim.core.errors import InputError
from sim.models import lora
from sim.models.exports import BEHIND_RESPONDERS, FORMAT_1_POLICY, has_responders
from sim.results.directory import ADAPTER, MODEL
from sim.results.migrations import FORMAT, read_versioned
from sim.runtime.version import Version
from sim.tasks.base import Task
from strategies import Kernel, Policy, Responder

RESPONDERS, RESPONDER, BASE_MODEL = "responders.json", "responder-{}.safetensors", "initial.safetensors"


def save_version(version: Version, weights: Iterable[tuple[str, Any]], directory: Path) -> None:
    """Write a version's folders into `directory`. transformers can load it only if it has no responders.

    `weights` are its trainable ones in fp32, since those that it serves with may be rounded.
    """
    task, pretrained = version.task, version.task.pretrained
    model = pretrained.load_with(weights)
    task.load_state(model, task.state(version.module))
    # Adapters are of use alone only if they and f_0 are all that the version is.
    if pretrained.config.lora.rank and not (version.responders or pretrained.new_layers or pretrained.head):
        lora.save_adapter(model, pretrained.config.name, pretrained.commit, directory / ADAPTER)
    pretrained.save_model(model, directory / MODEL, BEHIND_RESPONDERS if version.responders else None)
    if version.responders:
        _save_responders(version, directory / MODEL)


def _save_responders(version: Version, folder: Path) -> None:
    for path, state in responder_files(version, folder).items():
        state.write(path)
    classes = [[kind.__module__, kind.__qualname__] for kind, _ in version.responders]
    index = {"format": FORMAT, "classes": classes}
    if version.base_model is not None:
        save_model(version.base_model, str(folder / BASE_MODEL))
        index["base_state"] = version.task.state(version.base_model)
    (folder / RESPONDERS).write_text(json.dumps(index))


def responder_files(version: Version, folder: Path) -> dict[Path, Snapshot]:
    """Return the state of each of a version's responders, by the file in `folder` that holds it."""
    return {folder / RESPONDER.format(place): state for place, (_, state) in enumerate(version.responders)}


def load_version(task: Task, folder: Path, find: Callable[[str, str], type[Responder]]) -> Version:
    """Load the version in `folder`, which `task` has opened. `find` takes a class's module and name."""
    module = task.pretrained.load_to_serve("cpu")
    if not has_responders(task.pretrained.weights):
        return Version(task, module, batch_tokens=1)
    try:
        version = Version(task, module, batch_tokens=1, responders=_read_responders(folder, find))
        if not version.needs_base_model:
            return version
        load_model(base_model := task.pretrained.load_to_serve("cpu"), folder / BASE_MODEL)
        if (folder / RESPONDERS).exists():
            task.load_state(base_model, read_versioned(folder / RESPONDERS).get("base_state"))
    except Exception as error:
        raise InputError(f"Cannot read the serving policy in {folder}: {error}") from error
    return replace(version, base_model=base_model)


def _read_responders(folder: Path, find: Callable[[str, str], type[Responder]]) -> list[SavedResponder]:
    if (folder / FORMAT_1_POLICY).exists():
        return [save_responder(_read_format_1_policy(folder / FORMAT_1_POLICY))]
    return [
        (find(*names), Snapshot.read(folder / RESPONDER.format(place)))
        for place, names in enumerate(read_versioned(folder / RESPONDERS)["classes"])
    ]


def _read_format_1_policy(path: Path) -> Policy:
    with safe_open(path, "pt") as file:
        saved: dict[str, Any] = json.loads(file.metadata()["policy"]) | load_file(path)
    del saved["format"]
    return Policy(Kernel(saved.pop("mean"), saved.pop("spread"), tuple(saved.pop("widths"))), **saved)
