"""A version as a run's `model/` folder."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_model, save_model

from sim.core.errors import InputError
from sim.models.exports import BEHIND_RESPONDERS
from sim.results.storage.directory import ADAPTER, MODEL
from sim.results.storage.migrations import read_versioned
from sim.runtime.versions.responders import RESPONDERS, read_responders, write_responders
from sim.runtime.versions.version import Version
from sim.tasks.base import Task

BASE_MODEL = "initial.safetensors"


def save_version(version: Version, weights: Iterable[tuple[str, Any]], directory: Path) -> None:
    """Write a version's folders into `directory`.

    transformers can load it if it has no responders, or if its model can take the outermost in.
    `weights` are its trainable ones in fp32, since those that it serves with may be rounded.
    """
    folder = directory / MODEL
    if version.responders and version.task.language_model.save_with(version.loaded_responders[-1], folder):
        return
    if version.module is None:
        folder.mkdir(exist_ok=True)
    else:
        _save_weights(version, weights, directory)
    if version.responders:
        base_state = None
        if version.base_model is not None:
            save_model(version.base_model, str(folder / BASE_MODEL))
            base_state = version.task.pretrained.state(version.base_model)
        write_responders(version.responders, folder, base_state=base_state)


def _save_weights(version: Version, weights: Iterable[tuple[str, Any]], directory: Path) -> None:
    pretrained = version.task.pretrained
    model = pretrained.load_with(weights)
    pretrained.load_state(model, pretrained.state(version.module))
    # Adapters are of use alone only if they and f_0 are all that the version is.
    if pretrained.config.lora.rank and not (version.responders or pretrained.new_layers or pretrained.head):
        pretrained.save_adapter(model, directory / ADAPTER)
    pretrained.save_model(model, directory / MODEL, BEHIND_RESPONDERS if version.responders else None)


def load_version(task: Task, folder: Path, strategy: str) -> Version:
    """Load the version in `folder`, which `task` has opened, and which `strategy` made."""
    module = task.language_model.load_to_serve("cpu")
    if not (task.language_model.is_behind_responders or (folder / RESPONDERS).exists()):
        return Version(task, module, batch_tokens=task.config.cluster.serve_tokens)
    try:
        responders = read_responders(folder, strategy)
        if not responders:
            raise LookupError(f"{RESPONDERS} is missing")
        version = Version(task, module, batch_tokens=task.config.cluster.serve_tokens, responders=responders)
        if not version.needs_base_model:
            return version
        base_model = task.pretrained.load_to_serve("cpu")
        load_model(base_model, folder / BASE_MODEL)
        if (folder / RESPONDERS).exists():
            task.pretrained.load_state(base_model, read_versioned(folder / RESPONDERS).get("base_state"))
    except Exception as error:
        raise InputError(f"Cannot read the serving policy in {folder}: {error}") from error
    return replace(version, base_model=base_model)
