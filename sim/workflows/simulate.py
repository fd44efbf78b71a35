"""One run, from its config to its directory."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.importing import import_at_once, without_collection
from sim.config.schema import CompareConfig, Config
from sim.core.errors import InputError, RunError
from sim.core.files import write_whole
from sim.resolve.resolved import ResolvedConfig
from sim.results.changes import changed_inputs
from sim.results.directory import (
    BESIDE,
    CLAIM,
    SUMMARY,
    alone_in,
    drop_checkpoints,
    move_aside,
    new_directory,
    slug,
)
from sim.results.run import Run
from sim.results.writer import RunWriter, as_yaml
from sim.runtime.observer import EpisodeCount, Observer
from sim.runtime.resuming import has_checkpoint, may_go_on, reopened
from sim.runtime.session import on_cluster, plan_actors

if TYPE_CHECKING:
    from sim.runtime.simulation import Simulation


def run_simulation(
    config: Config,
    out: str | Path | None,
    observer: Observer,
    started: float,
    resume: bool = False,
    beside: Config | None = None,
) -> Path:
    """Run or resume one simulation, and return its directory.

    `started` is the moment, on the wall clock, from which the run's seconds count. `beside` differs from
    `config` only in its strategy and what that sets, and is run afterwards on the same actors.
    """
    with (
        _directory(config, out, resume, observer) as directory,
        _explaining_disk_errors(directory),
        observer.working_in(directory, config.cluster.local),
    ):
        if (directory / SUMMARY).exists() and Run(directory).completed:
            _check_inputs(Run(directory), config, observer)
            observer.note("The run is already complete.")
            _save_budget(Run(directory), config.compare.budget)
            _write_report(directory, observer)
        else:
            resolved = ResolvedConfig(config)
            with ExitStack() as resources:
                with resolved.writer(directory, started) as writer:
                    simulation = _simulate(resolved, writer, observer, resources, beside)
                if beside:
                    _run_beside(simulation, beside)
            _write_report(directory, observer)
            writer.finish()
        drop_checkpoints(directory)
    return directory


def run_or_resume(config: Config, folder: Path, observer: Observer, work: str) -> None:
    """Run `config` in `folder`, and show only its progress. An earlier attempt at it goes on."""
    if not (is_begun := may_go_on(folder, config)):
        move_aside(folder)
    observer.progress(work, 0, 0)
    quiet = EpisodeCount(observer, work, {work: config.stream.episodes}).observer_of(work)
    run_simulation(config, folder, quiet, time.time(), resume=is_begun)


@contextmanager
def _directory(config: Config, out: str | Path | None, resume: bool, observer: Observer) -> Iterator[Path]:
    earlier = Path(out).expanduser().absolute() if resume and out is not None else None
    if earlier and earlier.exists():
        with reopened(earlier, config) as directory:
            yield directory
    else:
        if earlier:
            observer.note(f"There is no run in {earlier} yet, so it starts from the beginning.")
        with new_directory(out, config.strategy) as directory, alone_in(directory):
            yield directory


@contextmanager
def _explaining_disk_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not any(words in str(error) for words in ("No space left", "quota exceeded")):
            raise
        raise RunError(
            f"The disk is full: {error.strerror}. Make room, and go on with --out {directory} --resume."
        ) from error


def _check_inputs(run: Run, config: Config, observer: Observer) -> None:
    """Refuse to pass a finished run off as the result of inputs that have changed since."""
    from sim.runtime.assets import RunAssets  # Bad input need not wait for torch.

    observer.stage("Checking that its inputs are the same")
    try:
        resolved = ResolvedConfig(config)
        now = RunAssets(resolved, resolved.read_corpus()).fingerprints(resolved)
        change = changed_inputs(run.summary["fingerprints"], now)
    except InputError as error:
        change = str(error).rstrip(".")
    if change:
        raise InputError(f"Cannot resume {run.path}: {change}. `evolvesim report` shows it as it was.")


def _save_budget(run: Run, budget: float) -> None:
    """Keep a finished run's new budget, by which its report decides. Its other settings stay as they are."""
    saved = run.config.get("compare", {})
    if budget != CompareConfig(**saved).budget:
        settings = run.config | {"compare": saved | {"budget": budget}}
        write_whole(run.path / CLAIM, as_yaml(settings).encode())


def _write_report(directory: Path, observer: Observer) -> None:
    observer.stage("Writing the report")
    from sim.report.page import write_report  # matplotlib is slow to import.

    write_report([directory])


def _simulate(
    resolved: ResolvedConfig,
    writer: RunWriter,
    observer: Observer,
    resources: ExitStack,
    beside: Config | None,
) -> "Simulation":
    """Take a run to its end. Its cluster and its actors stay, for as long as `resources` does."""
    observer.stage("Reading the data")
    corpus, cluster = resolved.read_corpus(), resolved.config.cluster
    resources.enter_context(on_cluster(observer, cluster))
    with without_collection():  # These import torch, whose seconds bad input should not wait for.
        from sim.runtime.assets import RunAssets
        from sim.runtime.recovery import run_to_end
        from sim.runtime.simulation import Simulation

    start_actors, _ = plan_actors(cluster, "run")
    actors = resources.enter_context(start_actors())
    observer.stage("Building the pools")
    import_at_once("sim.models.loading")  # While the actors start.
    assets = RunAssets(resolved, corpus, for_many_runs=False)
    assets.admit(resolved, is_new=not has_checkpoint(writer.directory))
    if beside:
        assets.admit(ResolvedConfig(beside), is_new=True)
    assets.report(observer)
    run_to_end(simulation := Simulation(resolved, assets, actors, writer, observer))
    return simulation


def _run_beside(first: "Simulation", config: Config) -> None:
    from sim.runtime.recovery import run_to_end
    from sim.runtime.simulation import Simulation

    observer, folder, resolved = first.observer, first.writer.directory / BESIDE, ResolvedConfig(config)
    observer.note(f"\nNow the same stream, with {slug(config.strategy)}:")
    folder.mkdir()
    try:
        with resolved.writer(folder, time.time()) as writer:
            run_to_end(Simulation(resolved, first.assets, first.actors, writer, observer), keep_model=False)
    except RunError as error:  # The first run is whole without it.
        observer.warn(f"{slug(config.strategy)}: {error}")
    drop_checkpoints(folder)
