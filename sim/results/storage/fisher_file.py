"""`fisher.safetensors`: a tensor for each trainable parameter, and a label that says whose they are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from sim.config.data import absolute
from sim.config.schema import LoraConfig
from sim.core.errors import InputError
from sim.core.files import follow_umask
from sim.core.hashing import digest
from sim.results.storage.migrations import is_earlier_demo
from strategies import Example

FILE = "fisher.safetensors"
FORMAT = 1
FISHER_OPTION = "fisher_file"
"""The name of a part's option whose file is checked against the model, and sent to the ranks."""


class ModelIdentity(BaseModel):
    """The weights that a Fisher is about."""

    name: str
    revision: str
    task: str
    lora: LoraConfig | None

    def differs_from(self, wanted: "ModelIdentity") -> str:
        """Describe how this model differs from `wanted`, or return "" if it does not."""
        if self.revision != wanted.revision and not is_earlier_demo(self.revision, wanted.name):
            return f"another model: {self.name} ({self.revision}), not {wanted.name} ({wanted.revision})"
        if self.task != wanted.task:
            return (
                f"this model in the {self.task} task, whose weights are not those of the {wanted.task} task"
            )
        if self.lora != wanted.lora:
            return "this model with other settings under model.lora"
        return ""


class Label(BaseModel):
    """The metadata of a Fisher file: its model, its data and how it was estimated."""

    format: int = FORMAT
    estimator: str = "empirical"
    samples: int
    reduction: str
    """How each example's loss gathered its tokens, which sets the scale."""
    label_smoothing: float
    model: ModelIdentity
    data_fingerprint: str
    """A hash of the examples' token ids."""


def fingerprint_of(rows: Sequence[Example]) -> str:
    """Return a hash of the examples' token ids."""
    return digest([(row.inputs, row.targets) for row in rows])


def locate_fisher(path: str) -> str:
    """Return the absolute path of a Fisher's file, given the file or its folder."""
    whole = Path(absolute(path))
    return str(whole / FILE if whole.is_dir() else whole)


def write_fisher(path: Path, tensors: Mapping[str, Any], label: Label) -> None:
    metadata = {name: str(value) for name, value in label} | {"model": label.model.model_dump_json()}
    from safetensors.numpy import save_file  # Checking a config should not wait for NumPy.

    save_file(dict(tensors), path, metadata)
    follow_umask(path)


def read_label(path: Path) -> Label:
    """Return the label of a Fisher file, without reading its tensors."""
    if not path.is_file():
        raise InputError(f"The Fisher file {path} does not exist. `evolvesim fisher` makes one.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the Fisher file {path}: {error}") from error
    found = metadata.get("format", "")
    if found.isdigit() and int(found) != FORMAT:
        raise InputError(f"{path} has format {found}, and this evolvesim reads format {FORMAT}. Upgrade it.")
    try:
        return Label.model_validate(
            metadata | {"model": ModelIdentity.model_validate_json(metadata.get("model", ""))}
        )
    except ValidationError as error:
        raise InputError(f"{path} was not written by `evolvesim fisher`: it names no model.") from error
