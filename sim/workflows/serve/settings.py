"""A server's config: that of its run, with what live traffic changes in it."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from cluster.config import UpdateConfig
from sim.config.layers import Overrides, flatten, read_overrides, read_yaml
from sim.config.schema import COMMAND_SECTIONS, MACHINE_SECTIONS, Config, FeedbackConfig
from sim.core.errors import InputError
from sim.core.files import SERVER_INPUTS, SERVER_STATE, write_whole
from sim.core.samples import Sample
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.changes import changed_settings, inherited_settings
from sim.results.storage.directory import CONFIG_FILE
from sim.results.storage.migrations import current_serve_settings, read_versioned

DEFAULT_BUDGET = 5.0
LIVE = {
    "update.lag": 1,
    "update.schedule": "constant",
    "stream.served": None,
    **{f"feedback.{key}": value for key, value in FeedbackConfig()},
}
"""The settings that are the same in every server, since its traffic is real and has no end."""
WITHOUT_LOG = {
    **dict.fromkeys(("stream.source", "stream.log", "stream.feedback")),
    **dict.fromkeys(("stream.first_part", "stream.last_part"), 0.0),
}
LEARNING_SECTIONS = ("update", "params", "trigger", "gate")
CHANGEABLE = (
    *(
        f"update.{key}"
        for key in UpdateConfig.model_fields
        if f"update.{key}" not in (*LIVE, "update.optimizer")
    ),
    *("params", "trigger", "gate", "stream.size"),
)
"""The learning settings that may change on resuming. Stored states fix the strategy and the optimiser."""


def new_config(run: Path | None, source: str | Path | None, overrides: Overrides) -> tuple[Config, bool]:
    """Return the config of a new server, and whether it is to get the default gate."""
    changes = flatten(read_overrides(overrides))
    if bool(run) == bool(source):
        raise InputError("Give either RUN, to serve a run's final version, or --config, to start from f_0.")
    for key in changes.keys() & LIVE.keys():
        if changes[key] != LIVE[key]:
            raise InputError(f"{key} is for simulations. In a server, it is always {LIVE[key]}.")
    if run:
        from sim.results.comparison import shipped_or_itself  # Checking a config should not wait for pandas.

        run = shipped_or_itself(run)
        config = load_config(run / CONFIG_FILE, _of_run(run) | LIVE | changes, [inherited_settings(run)])
    else:
        config = load_config(str(source), LIVE | changes)
    resolved = ResolvedConfig(config)
    if resolved.updates_once:
        raise InputError(
            f"strategy={config.strategy} updates only once the stream has ended, and a server's has no end. "
            "Name another, such as strategy=er, or strategy=frozen for no updates."
        )
    return config, not config.gate.limits and "gate.budget" not in changes


def resumed_config(directory: Path, run: Path | None, overrides: Overrides) -> Config:
    """Return the config of the server in `directory`. Its model, data and strategy may not change.

    It names no run and no log, since the folder holds what the server took from those.
    """
    saved = read_yaml(directory / CONFIG_FILE, "config")
    if run and not saved["start_from"]:
        raise InputError(f"Cannot resume {directory} with {run}: it started from f_0.")
    upgraded = current_serve_settings(read_versioned(directory / SERVER_STATE)["format"], saved)
    changes = upgraded | flatten(read_overrides(overrides)) | {"start_from": None}
    if keeps_inputs(directory):
        changes |= WITHOUT_LOG
    config = load_config(directory / CONFIG_FILE, changes)
    ignored = (*MACHINE_SECTIONS, *COMMAND_SECTIONS, "stream.episodes", *WITHOUT_LOG, *upgraded, *CHANGEABLE)
    if change := changed_settings(saved, config, ignored):
        raise InputError(f"Cannot resume {directory} with other settings: {change}.")
    return config


def save_changed_settings(directory: Path, config: Config) -> str:
    """Keep a resumed server's learning settings for the next time, and describe those that have changed."""
    from sim.results.writer import as_yaml  # Checking a config should not wait for pandas.

    saved, now = read_yaml(directory / CONFIG_FILE, "config"), config.model_dump(mode="json")
    changes = changed_settings(
        saved, config, (*MACHINE_SECTIONS, *COMMAND_SECTIONS, "stream.episodes", *WITHOUT_LOG)
    )
    # Once its state has this format, nothing tells a default of format 2 from a choice.
    sections = LEARNING_SECTIONS if keeps_inputs(directory) else (*LEARNING_SECTIONS, "serve")
    settings = saved | {name: now[name] for name in sections}
    settings["stream"] = saved["stream"] | {"size": config.stream.size}
    if settings != saved:
        write_whole(directory / CONFIG_FILE, as_yaml(settings).encode(), lasting=True)
    return changes


def keeps_inputs(directory: Path) -> bool:
    """Tell whether a server has begun in this folder, and needs no data to go on. One of format 2 does."""
    return (directory / SERVER_STATE).exists() and (directory / SERVER_INPUTS).exists()


def check_keeps_inputs(directory: Path) -> None:
    """Raise unless a server's folder can be opened without its data."""
    if not keeps_inputs(directory):
        raise InputError(f"{directory} is from an earlier release. Resume it once, and then try again.")


def with_default_gate(config: Config, samples: Mapping[str, Sequence[Sample]]) -> Config:
    """Return the config with the default budget, or with the smallest that these questions can show."""
    asked = min(config.gate.size, len(next(iter(samples.values()), ())))
    budget = max(DEFAULT_BUDGET, ceil(300 / max(asked, 1)))
    if budget >= 100:
        raise InputError(
            f"A server has a gate, and the data leaves it only {asked} calibration questions. "
            "Add data.upstream, or serve without a gate with gate.budget=null."
        )
    return config.model_copy(update={"gate": config.gate.model_copy(update={"budget": float(budget)})})


def _of_run(folder: Path) -> dict[str, Any]:
    from sim.results.run import Run  # Checking a config should not wait for pandas.

    if (folder / SERVER_STATE).exists():
        raise InputError(f"{folder} is a server's folder. To go on with it, add --resume.")
    run = Run(folder)
    run.check_final_version()
    # A run's cap on requests would end the server's answers for good.
    settings = {"start_from": str(run.path), "requests.limit": None}
    settings |= current_serve_settings(run.facts.format, run.config)
    if commit := run.facts.commits.get(run.config["model"]["name"]):
        settings["model.revision"] = commit
    gate = run.config.get("gate", {})
    if any(gate.get(key) is not None for key in ("budget", "nfr")) and not run.config.get("start_from"):
        settings["gate.reference"] = "base"  # Or the server could spend the run's budget once more.
    return settings
