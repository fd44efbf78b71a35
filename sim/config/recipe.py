"""A config with the user's files that it names, so that a node without them can run it."""

from pathlib import Path

from cluster.plugins import imported_code, send_by_value, users_code
from cluster.shipping import Folder
from sim.config.load import parts_of, triggers_of
from sim.config.schema import Config
from sim.data.records import digest
from sim.fisher_analysis.file import FISHER_OPTION, read_label


class Recipe:
    def __init__(self, config: Config) -> None:
        self.config, self.parts, self.triggers = config, parts_of(config), triggers_of(config)
        self.classes = [part for group in (self.parts, self.triggers) for part, _ in group.values()]
        self.updates_once = any(part.updates_once for part, _ in self.parts.values())
        self.lag = 0 if self.updates_once else config.update.lag
        paths = [
            path for _, options in self.parts.values() if (path := getattr(options, FISHER_OPTION, None))
        ]
        self.fisher_labels = {path: read_label(Path(path)) for path in paths}
        self.fisher_files = {path: Folder(Path(path).parent, only=Path(path).name) for path in paths}
        code, labels = users_code(self.classes), [label.model_dump() for label in self.fisher_labels.values()]
        self.code_fingerprint = digest(code, *labels) if code or labels else None
        self.imports_fingerprint = digest(imports) if (imports := imported_code(self.classes)) else None

    def share(self) -> None:
        """Call this once Ray runs, and before the recipe is sent to an actor."""
        send_by_value(self.classes)
        for file in self.fisher_files.values():
            file.share()
