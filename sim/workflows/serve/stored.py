"""Reading a version from a server's folder. It changes nothing there, so the server may be running."""

from dataclasses import dataclass
from pathlib import Path

from sim.core.errors import InputError
from sim.resolve.components import task_of
from sim.results.storage.directory import VERSIONS
from sim.runtime.inputs.server_inputs import ServerInputs
from sim.runtime.versions.store import StoredVersion, VersionStore
from sim.runtime.versions.version import Version
from sim.workflows.serve.settings import check_keeps_inputs, resumed_config
from sim.workflows.serve.state import ServerState
from sim.workflows.serve.training import load_version


@dataclass(frozen=True)
class Loaded:
    """A server's version as it answers, and as it is stored."""

    version: Version
    stored: StoredVersion


class ServerVersions:
    """The versions that the server in `folder` has on disk."""

    def __init__(self, folder: Path) -> None:
        check_keeps_inputs(folder)
        state = ServerState.load(folder)
        assert state, "it is a server's folder"
        self._folder, self._inputs = folder, ServerInputs.load(folder)
        self.config, self.live = resumed_config(folder, None, {}), state.deployment.version
        entries = state.activity.versions.items()
        self._episodes = {number: entry.episode for number, entry in entries if entry.is_stored}

    def load(self, number: int | None) -> Loaded:
        """Load the version with this number, or else the live one, on the CPU."""
        folder, config, number = self._folder, self.config, self.live if number is None else number
        if number not in self._episodes:
            raise InputError(
                f"{folder} has no version {number}. It keeps {', '.join(map(str, self._episodes))}."
            )
        strategies = "+".join(filter(None, [config.strategy, self._inputs.earlier_strategies]))
        stored = load_version(VersionStore(folder / VERSIONS, strategies), self._episodes[number])
        base = Version.initial(
            self._inputs.opened(task_of(config), folder), "cpu", config.cluster.serve_tokens
        )
        return Loaded(stored.over(base, number), stored)
