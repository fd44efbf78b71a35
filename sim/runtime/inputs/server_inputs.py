"""What a server takes from its data, its run and its model. Its folder keeps it, since those may change."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from cluster.folders import Folder
from sim.config.layers import flatten, read_yaml
from sim.config.schema import TRAINED_WEIGHTS, Config
from sim.core.errors import InputError
from sim.core.files import SERVER_INPUTS, SERVER_MODEL, flush, private, write_whole
from sim.data.pools import CALIBRATION, LATER, Pools, StreamPool
from sim.results.storage.directory import CONFIG_FILE
from sim.results.storage.migrations import FORMAT, read_versioned
from sim.tasks.base import Task

SHAPING_SECTIONS = ("task", "model", "data")
SHAPING_KEYS = (
    *("stream.log", "stream.feedback", "stream.first_part", "stream.last_part", "stream.part"),
    "eval.pool",
)
"""With those sections and the task's own, the settings that decide f_0 and the pools."""


@dataclass(frozen=True)
class ServerInputs:
    """All that a server needs beside its config and its versions, and that a replay of its log shares."""

    pools: Pools
    """The calibration pool, the replay memory and, for replays, the test sets."""
    labels: dict[str, str]
    """The labels that the data names, by each normalised way to write them."""
    calibration_fingerprint: str
    fingerprints: dict[str, Any]
    commits: dict[str, str]
    """The commit that was read of the model and of each dataset from the hub."""
    cached_base_model: str | None
    """The name under which the cache has f_0, if the task made that itself."""
    earlier_strategies: str | None = None
    """If it started from a run: that run's strategies, which made any responders of its version 0."""
    revision: str = ""
    """The hash of f_0's files, or its commit on the hub. `save` sets it."""

    def save(self, directory: Path, task: Task) -> None:
        """Store it in a server's folder, with a copy of the task's f_0 unless that is on the hub."""
        model, copy = task.language_model, directory / SERVER_MODEL
        if model.has_weights and isinstance(weights := task.pretrained.weights, Folder):
            Folder.empty(copy)
            for file in filter(Path.is_file, weights.path.iterdir()):
                flush(shutil.copyfile(file, private(copy / file.name)))
            flush(copy)
        content = TypeAdapter(type(self)).dump_python(replace(self, revision=model.revision), mode="json")
        write_whole(
            directory / SERVER_INPUTS, json.dumps({"format": FORMAT, **content}).encode(), lasting=True
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read what `save` stored."""
        try:
            return TypeAdapter(cls).validate_python(read_versioned(directory / SERVER_INPUTS))
        except ValidationError as error:
            raise InputError(f"Cannot read {directory / SERVER_INPUTS}: it is damaged.") from error

    def opened(self, task: Task, directory: Path) -> Task:
        """Return `task` opened on the f_0 of the server in `directory`."""
        copy = directory / SERVER_MODEL
        if copy.is_dir():
            place: dict[str, Any] = {"name": str(copy), "revision": None}
        else:
            place = {} if task.config.model.endpoint else {"revision": self.revision}
        task = task.opened(task.config.model.model_copy(update=place))
        if task.language_model.revision != self.revision:
            raise InputError(f"{task.config.model.name} is not the model that {directory} started from.")
        return task


def without_stream(pools: Pools) -> Pools:
    """Return the pools without their stream, and without the sets that only a log's later part fills."""
    held_out = {name: samples for name, samples in pools.held_out.items() if name not in (LATER, CALIBRATION)}
    return replace(pools, held_out=held_out, stream=StreamPool((), (), {}))


def replayed_server(config: Config) -> Path | None:
    """Return the folder of the server that `config` replays, if it has kept inputs that suit that config."""
    if not (config.stream.served and Path(config.stream.served, SERVER_INPUTS).exists()):
        return None
    folder = Path(config.stream.served)
    saved = flatten(read_yaml(folder / CONFIG_FILE, "config"))
    wanted = flatten(config.model_dump(mode="json"))
    trained = tuple(f"model.{key}" for key in TRAINED_WEIGHTS)
    for key, value in wanted.items():
        is_shaping = key in SHAPING_KEYS or key.partition(".")[0] in (*SHAPING_SECTIONS, config.task)
        if is_shaping and not key.startswith(trained) and saved.get(key, value) != value:
            return None
    return folder
