"""A config with the classes and files that it names, so that a node without those can run it."""

from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.folders import Folder
from cluster.plugins import imported_code, send_by_value, users_code
from cluster.process.importing import without_collection
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.resolve.components import Components, blaming_input
from sim.resolve.load import parts_of, triggers_of
from sim.results.storage.fisher_file import FISHER_OPTION, read_label
from sim.tasks.base import Task

if TYPE_CHECKING:
    from sim.results.writer import RunWriter


class ResolvedConfig:
    """One run's config, with its strategy parts, triggers and other components.

    Args:
        config: A config that `complete` has returned.
        is_serving: Whether it is that of a server, which has no last episode.
    """

    def __init__(self, config: Config, is_serving: bool = False) -> None:
        self.config = config
        self.parts = parts_of(config)
        self.triggers = triggers_of(config)
        self.components = Components(config)
        methods = [part for group in (self.parts, self.triggers) for part, _ in group.values()]
        self.classes: list[type] = [*methods, *self.components.classes]
        self.updates_once = any(part.updates_once for part, _ in self.parts.values())
        self.learns = any(part.learns for part, _ in self.parts.values())
        self.starts_over = any(part.starts_over for part, _ in self.parts.values())
        has_labels = self.components.task.has_labels
        self.trains_weights = any(
            part.needs_ranks(options, has_labels) for part, options in self.parts.values()
        )
        self.lag = 0 if self.updates_once else config.update.lag
        self.is_serving = is_serving
        self.is_live = is_serving or self.components.stream.is_live
        self.last_episode = inf if is_serving else config.stream.episodes
        paths = list(
            filter(None, (getattr(options, FISHER_OPTION, None) for _, options in self.parts.values()))
        )
        self.fisher_labels = {path: read_label(Path(path)) for path in paths}
        self.fisher_files = {path: Folder(Path(path).parent, only=Path(path).name) for path in paths}
        labels = [label.model_dump() for label in self.fisher_labels.values()]
        code = users_code(methods)
        imports = imported_code(methods)
        components = [*users_code(self.components.classes), *imported_code(self.components.classes)]
        self.fingerprints = {
            "components": digest(components) if components else None,
            "code": digest(code, *labels) if code or labels else None,
            "imports": digest(imports) if imports else None,
        }
        """Hashes of the user's own code and Fisher files."""

    @without_collection()
    def read_corpus(self) -> Any:
        """Read the run's data. That needs no model, so a bad file shows at once."""
        name = self.config.model.name
        if name == self.config.pretrain.base:
            raise InputError(
                f"model.name={name} has not been trained on the upstream data, so it has nothing to forget. "
                "Make f_0 with `evolvesim pretrain` and this config, and give its folder as model.name."
            )
        with blaming_input(self.classes):
            return self.components.task.read_corpus()

    def writer(self, directory: Path, started: float) -> "RunWriter":
        """Return the writer of this run's directory."""
        from sim.results.writer import RunWriter  # Checking a config should not wait for pandas.

        task = self.components.task
        facts = {
            "task": task.name,
            "task_lineage": [kind.name for kind in type(task).__mro__ if issubclass(kind, Task)],
            "strategy": self.config.strategy,
            "parts": list(self.parts),
            "learns": self.learns,
            "updates_once": self.updates_once,
            "starts_over": self.starts_over,
            "triggers": list(self.triggers),
            "seed": self.config.seed,
            "prompt": task.prompts,
        }
        return RunWriter(directory, self.config, self.components.scorecard, facts, started)

    def share(self) -> None:
        """Let every node reach the user's files. Call this before it is sent to an actor."""
        send_by_value(self.classes)
        for file in self.fisher_files.values():
            file.share()
