"""A run's or a server's version, as a model folder that needs no evolvesim."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from cluster.errors import TrainingError
from sim.core.errors import InputError
from sim.core.files import SERVER_STATE
from sim.models.exports import FORMAT_1_POLICY, variant_in
from sim.results.comparison import shipped_or_itself
from sim.results.run import Run
from sim.results.storage.directory import MODEL, new_directory
from sim.workflows.ask import open_task

if TYPE_CHECKING:
    from sim.runtime.versions.version import Version

NEEDS_EVOLVESIM = (
    "Cannot export {}: it answers through a serving policy, such as a memory, which only evolvesim runs. "
    "`evolvesim serve` serves it whole. Add --weights-only for its weights, which answer otherwise."
)


def export_model(source: str | Path, number: int | None, out: str | Path, weights_only: bool) -> str:
    """Write a version into a new folder, and return what to call that version.

    Args:
        source: The folder of a finished run, of a comparison that has a model to ship, or of a server.
        number: A server's version, or None for its live one. A run has only its final version.
        out: The folder to write. It must be new or empty.
        weights_only: Whether to leave out responders that cannot become a part of the model.
    """
    folder = shipped_or_itself(Path(source).expanduser().absolute())
    with new_directory(out, MODEL) as directory, TemporaryDirectory(dir=directory) as scratch:
        write = _of_server if (folder / SERVER_STATE).exists() else _of_run
        try:
            title = write(folder, number, weights_only, Path(scratch))
        except TrainingError as error:
            raise InputError(f"Cannot export {folder}: {error}.") from error
        for file in Path(scratch, MODEL).iterdir():
            shutil.move(file, directory)
    return title


def _of_run(folder: Path, number: int | None, weights_only: bool, scratch: Path) -> str:
    run = Run(folder)
    run.check_final_version()
    _refuse_endpoint(folder, run.config["model"].get("endpoint"))
    if number is not None:
        raise InputError(f"{folder} is a run, which keeps only its final version. Leave --version out.")
    title, model = f"the final version of {folder}", folder / MODEL
    if variant_in(model) or (model / FORMAT_1_POLICY).exists():
        from sim.runtime.versions.export import load_version  # Bad input need not wait for torch.

        _save(
            load_version(open_task(run, str(model)), model, run.strategies), (), weights_only, scratch, title
        )
    else:
        shutil.copytree(model, scratch / MODEL)
    return title


def _of_server(folder: Path, number: int | None, weights_only: bool, scratch: Path) -> str:
    from sim.workflows.serve.stored import ServerVersions  # Bad input need not wait for torch.

    versions = ServerVersions(folder)
    _refuse_endpoint(folder, versions.config.model.endpoint)
    loaded = versions.load(number)
    title = f"version {loaded.version.number} of {folder}"
    weights = loaded.stored.trainer.weights() if loaded.stored.has_weights else ()
    _save(loaded.version, weights, weights_only, scratch, title)
    return title


def _refuse_endpoint(folder: Path, endpoint: str | None) -> None:
    if endpoint:
        raise InputError(
            f"Cannot export {folder}: its model is behind {endpoint}, which keeps the weights. "
            "`evolvesim serve` serves it with all that it has learned."
        )


def _save(
    version: "Version", weights: Iterable[tuple[str, Any]], weights_only: bool, scratch: Path, title: str
) -> None:
    """Save a version, less any responders in front of its weights or of a head that takes their place."""
    from sim.runtime.versions.export import save_version

    kept = list(version.responders)
    while kept and not kept[-1][0].hides_weights:
        kept.pop()
    if len(kept) < len(version.responders) and not weights_only:
        raise InputError(NEEDS_EVOLVESIM.format(title))
    save_version(replace(version, responders=kept), weights, scratch)
    if variant_in(scratch / MODEL):
        raise InputError(f"Cannot export {title}: its head cannot be joined to a model with code of its own.")
