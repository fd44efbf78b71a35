"""What a server keeps on disk beside its log and its versions."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from sim.core.errors import InputError
from sim.core.files import SERVER_STATE, write_whole
from sim.results.storage.activity import Activity
from sim.results.storage.directory import BASE_ANSWERS
from sim.results.storage.migrations import FORMAT, current_server, read_versioned
from sim.runtime.deployment.state import DeploymentState
from strategies import Answer


@dataclass
class ServerState:
    """A server between two episodes. Its log has all that happened since."""

    id: str
    """What the ids of its replies begin with, so that no other server takes feedback on them."""
    deployment: DeploymentState
    trainer: int
    """The episode under which the ranks' state is stored."""
    activity: Activity
    before_trial: int | None = None
    """During a trial, what `trainer` was before it, to which a rejection goes back."""

    def save(self, directory: Path) -> None:
        """Replace the saved state in one step, which outlives a power cut."""
        _write_lasting(directory / SERVER_STATE, vars(self))

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return the saved state, or None if the server has yet to save one."""
        file = directory / SERVER_STATE
        if not file.exists():
            return None
        try:
            return TypeAdapter(cls).validate_python(current_server(read_versioned(file), directory))
        except (ValidationError, KeyError) as error:
            raise InputError(f"Cannot read {file}: it is damaged.") from error


def save_base_answers(directory: Path, answers: Mapping[str, Answer]) -> None:
    """Keep f_0's answers to the pools' unjudged queries, which take a large model long to give."""
    _write_lasting(directory / BASE_ANSWERS, {key: answer.text for key, answer in answers.items()})


def load_base_answers(directory: Path) -> dict[str, Answer]:
    """Return what `save_base_answers` kept, by a hash of each query."""
    saved = read_versioned(directory / BASE_ANSWERS)
    return {key: Answer(text) for key, text in saved.items() if key != "format"}


def _write_lasting(file: Path, content: Mapping[str, Any]) -> None:
    write_whole(file, json.dumps({"format": FORMAT, **content}, default=vars).encode(), lasting=True)
