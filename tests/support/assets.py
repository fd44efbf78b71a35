"""A config's task, data and pools, as a run gets them."""

from sim.resolve.components import task_of
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.assets import RunAssets


def read_corpus(config):
    return ResolvedConfig(config).read_corpus()


def assets_of(config):
    resolved = ResolvedConfig(config)
    return RunAssets(resolved, resolved.read_corpus())


def unopened_task(config="demo", **data):
    """A task that can read data and has no model. `data` is the whole of that section."""
    config = load_config(config)
    return task_of(config.model_copy(update={"data": type(config.data)(**data)}))
