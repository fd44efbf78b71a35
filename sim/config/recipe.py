"""A config with its strategy's classes, so that a node without the user's files can run it."""

from cluster.plugins import users_code
from sim.config.load import parts_of
from sim.config.schema import Config
from sim.data.records import digest


class Recipe:
    def __init__(self, config: Config) -> None:
        self.config, self.parts = config, parts_of(config)
        self.classes = [part for part, _ in self.parts.values()]
        self.updates_once = any(part.updates_once for part in self.classes)
        self.code_fingerprint = digest(code) if (code := users_code(self.classes)) else None
