"""The task and the pools that a server starts or resumes with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sim.config.layers import read_yaml
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.files import SERVER_STATE, cache_path
from sim.resolve.resolved import ResolvedConfig
from sim.results.directory import CLAIM, SUMMARY
from sim.results.migrations import read_versioned
from sim.results.run import Run
from sim.runtime.assets import RunAssets
from sim.workflows.serve.settings import keeps_inputs

OTHER_DATA = (
    "The data has changed since this server began, and its folder did not keep the gate's questions. "
    "They are drawn again, so the model may have been trained on some. From now on, the folder keeps them."
)


def server_assets(config: Config, corpus: Any, directory: Path) -> RunAssets:
    """Return the assets of the server in `directory`. One that `keeps_inputs` needs no `corpus`."""
    if keeps_inputs(directory):
        return _assets(config, None, directory)
    if (directory / SERVER_STATE).exists():
        return _of_format_2(config, corpus, directory)
    assets = _assets(config, corpus)
    if assets.start:
        assets.inputs = replace(assets.inputs, earlier_strategies=assets.start.strategies)
    return assets


def _of_format_2(config: Config, corpus: Any, directory: Path) -> RunAssets:
    """Build the inputs once more, of a server whose folder has only their hashes."""
    saved, assets = read_versioned(directory / SERVER_STATE)["fingerprints"], _assets(config, corpus)
    if saved["model"] != assets.task.revision:
        if not assets.task.recipe:
            raise InputError(f"Cannot resume {directory}: the model has changed.")
        if not (trained := cache_path(saved["model"])).is_dir():
            raise InputError(
                f"Cannot resume {directory}: the model or the data that its first version was made from has "
                f"changed, and that version is no longer in {trained}."
            )
        model = config.model.model_copy(update={"name": str(trained), "revision": None})
        assets = _assets(config.model_copy(update={"model": model}), corpus)
    if saved["data"] != assets.calibration_fingerprint:
        assets.start_warnings[OTHER_DATA] = None
    if run := read_yaml(directory / CLAIM, "config")["start_from"]:
        earlier = Run(run).strategies if Path(run, SUMMARY).exists() else config.strategy
        assets.inputs = replace(assets.inputs, earlier_strategies=earlier)
    return assets


def _assets(config: Config, corpus: Any, server: Path | None = None) -> RunAssets:
    return RunAssets(ResolvedConfig(config, is_serving=True), corpus, for_many_runs=False, server=server)
