"""The data of a config's task. Reading it needs no model, so that a bad file shows at once."""

from typing import Any

from sim.config.schema import Config
from sim.data.dialogue.sources import read_dialogue_corpus
from sim.data.sources import read_corpus
from sim.errors import InputError


def read_data(config: Config) -> Any:
    """A corpus, for that task's `Setup`."""
    if config.model.name == config.pretrain.base:
        raise InputError(
            f"model.name={config.model.name} has not been trained on the upstream data, so it has nothing to "
            "forget. Make f_0 with `evolvesim pretrain` and this config, and give its folder as model.name."
        )
    if config.task == "dialogue":
        return read_dialogue_corpus(config.data)
    return read_corpus(config.data, needs_upstream=not config.stream.log)
