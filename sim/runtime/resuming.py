"""What a folder holds of an earlier attempt at a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sim.config.layers import ConfigSource, Overrides
from sim.config.schema import COMMAND_SECTIONS, MACHINE_SECTIONS, Config
from sim.core.errors import InputError
from sim.resolve.load import load_config
from sim.results.storage.changes import changed_settings, inherited_settings
from sim.results.storage.directory import CHECKPOINTS, CONFIG_FILE, SUMMARY, alone_in, is_blank


def config_of_run(
    source: ConfigSource | None, overrides: Overrides, out: str | Path | None, resume: bool
) -> Config:
    """Return a run's checked config. A run that is resumed keeps its own, unless another is named."""
    saved = saved_config(out) if resume else None
    if resume and not (source or saved or overrides):
        raise InputError(
            f"{out} holds no saved settings. Give them again with --resume, or say --config demo."
        )
    return load_config(source or saved or "demo", overrides, [inherited_settings(saved and saved.parent)])


def saved_config(out: str | Path | None) -> Path | None:
    """Return the config file of the run in `out`, or None if no run has begun there."""
    if out is None:
        raise InputError("--resume needs --out, the folder of the run.")
    directory = Path(out).expanduser().absolute()
    file = directory / CONFIG_FILE
    return file if (directory / SUMMARY).is_file() and file.is_file() and file.stat().st_size else None


@contextmanager
def reopened(directory: Path, config: Config) -> Iterator[Path]:
    """Lock and yield `directory`, or raise unless a run of `config` may go on in it."""
    if not ((directory / SUMMARY).is_file() or is_blank(directory)):
        raise InputError(f"Cannot resume {directory}: it is not the folder of a run.")
    with alone_in(directory):
        if saved_config(directory) and (change := _change(directory, config)):
            raise InputError(f"Cannot resume {directory} with other settings: {change}.")
        yield directory


def may_go_on(directory: Path, config: Config) -> bool:
    """Tell whether `directory` holds an earlier attempt at a run of `config`."""
    return bool(saved_config(directory)) and not _change(directory, config)


def _change(directory: Path, config: Config) -> str:
    from sim.results.run import Run  # Checking a config should not wait for pandas.

    run, ignored = Run(directory), (*MACHINE_SECTIONS, *COMMAND_SECTIONS)
    has_fingerprints = has_checkpoint(directory) or run.completed
    return changed_settings(run.config, config, ignored, files_may_move=has_fingerprints)


def has_checkpoint(directory: Path) -> bool:
    return any((directory / CHECKPOINTS).glob("*.safetensors"))
