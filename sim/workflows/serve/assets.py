"""The task and the pools that a server starts or resumes with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sim.config.layers import read_yaml
from sim.config.schema import Config
from sim.core.files import SERVER_STATE
from sim.resolve.resolved import ResolvedConfig
from sim.results.run import Run
from sim.results.storage.directory import CONFIG_FILE, SUMMARY
from sim.results.storage.migrations import cached_model_of_server, changed_data_of_server
from sim.runtime.inputs.assets import RunAssets
from sim.workflows.serve.settings import keeps_inputs


def server_assets(config: Config, corpus: Any, directory: Path) -> RunAssets:
    """Return the assets of the server in `directory`. One that `keeps_inputs` needs no `corpus`."""
    if keeps_inputs(directory):
        return _assets(config, None, directory)
    if (directory / SERVER_STATE).exists():
        return _rebuilt(config, corpus, directory)
    assets = _assets(config, corpus)
    if assets.start:
        assets.inputs = replace(assets.inputs, earlier_strategies=assets.start.strategies)
    return assets


def _rebuilt(config: Config, corpus: Any, directory: Path) -> RunAssets:
    """Build the inputs once more, of a server whose folder has only their hashes."""
    assets = _assets(config, corpus)
    if trained := cached_model_of_server(directory, assets.task):
        model = config.model.model_copy(update={"name": str(trained), "revision": None})
        assets = _assets(config.model_copy(update={"model": model}), corpus)
    assets.start_warnings |= dict.fromkeys(changed_data_of_server(directory, assets.calibration_fingerprint))
    if run := read_yaml(directory / CONFIG_FILE, "config")["start_from"]:
        earlier = Run(run).strategies if Path(run, SUMMARY).exists() else config.strategy
        assets.inputs = replace(assets.inputs, earlier_strategies=earlier)
    return assets


def _assets(config: Config, corpus: Any, server: Path | None = None) -> RunAssets:
    return RunAssets(ResolvedConfig(config, is_serving=True), corpus, for_many_runs=False, server=server)
