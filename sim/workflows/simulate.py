"""One run, from its config to its directory."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from cluster.config import ClusterConfig
from cluster.process.importing import import_at_once, without_collection
from sim.config.schema import CompareConfig, Config
from sim.core.errors import InputError, RunError
from sim.core.files import write_whole
from sim.resolve.resolved import ResolvedConfig
from sim.results.run import Run
from sim.results.storage.changes import changed_inputs
from sim.results.storage.directory import (
    BESIDE,
    CONFIG_FILE,
    SUMMARY,
    alone_in,
    drop_checkpoints,
    move_aside,
    new_directory,
    slug,
)
from sim.results.writer import RunWriter, as_yaml
from sim.runtime.observer import EpisodeCount, Observer
from sim.runtime.resuming import has_checkpoint, may_go_on, reopened
from sim.runtime.session import on_cluster


def run_simulation(
    config: Config,
    out: str | Path | None,
    observer: Observer,
    started: float,
    resume: bool = False,
    beside: Config | None = None,
    cluster: ClusterConfig | None = None,
    requests_in: Path | None = None,
) -> Path:
    """Run or resume one simulation, and return its directory.

    Args:
        config: Its checked settings.
        out: Its folder, or None for a new one under `runs/`.
        observer: Receives its progress.
        started: The Unix time from which its seconds count.
        resume: Whether to go on with an earlier attempt in `out`.
        beside: The same settings with another strategy, to run afterwards on the same actors.
        cluster: Where to run it, in place of the config's section. That is still what the run records.
        requests_in: The folder whose ledger of requests it shares, or None for a ledger of its own.
    """
    with (
        _directory(config, out, resume, observer) as directory,
        _explaining_disk_errors(directory),
        observer.working_in(directory, config.cluster.local),
    ):
        is_complete = (directory / SUMMARY).exists() and Run(directory).completed
        if is_complete:
            _check_inputs(Run(directory), config, observer)
            observer.note("The run is already complete.")
            _save_budget(Run(directory), config.compare.budget)
        resolved = ResolvedConfig(config)
        writer = None if is_complete else resolved.writer(directory, started)
        if writer or beside:
            place = cluster or config.cluster
            _simulate(resolved, writer, beside, directory, observer, place, requests_in or directory)
        observer.stage("Writing the report")
        from sim.report.page import write_report  # matplotlib is slow to import.

        write_report([directory])
        if writer:
            writer.finish()  # Again, so that its seconds count the report and the run beside it.
        drop_checkpoints(directory)  # A kill may have come just before an earlier attempt did so.
    return directory


def run_winner(
    config: Config,
    folder: Path,
    observer: Observer,
    work: str,
    if_it_fails: str,
    cluster: ClusterConfig | None = None,
) -> None:
    """Run the settings that an experiment chose as a whole run, with its model and report.

    Args:
        config: The settings, on the data that the experiment kept apart.
        folder: An earlier attempt there goes on if its settings are the same, and is renamed if not.
        observer: Receives only its progress.
        work: The name of that progress.
        if_it_fails: The sentence to put before a failure's message.
        cluster: As in `run_simulation`.
    """
    is_begun = may_go_on(folder, config)
    if not is_begun:
        move_aside(folder)
    observer.progress(work, 0, 0)
    quiet = EpisodeCount(observer, work, {work: config.stream.episodes}).observer_of(work)
    try:
        run_simulation(
            config, folder, quiet, time.time(), resume=is_begun, cluster=cluster, requests_in=folder.parent
        )
    except RunError as error:
        raise RunError(f"{if_it_fails} {error}") from error


def _simulate(
    resolved: ResolvedConfig,
    writer: RunWriter | None,
    beside: Config | None,
    directory: Path,
    observer: Observer,
    cluster: ClusterConfig,
    requests_in: Path,
) -> None:
    """Take the run to its end, unless it is complete and so has no `writer`, and then the one beside it."""
    with ExitStack() as resources:
        # Opened first, so that a run that is killed while it reads its data has its settings to resume with.
        with writer or nullcontext():
            observer.stage("Reading the data")
            corpus = resolved.read_corpus()
            resources.enter_context(on_cluster(observer, cluster))
            with without_collection():  # These import torch, whose seconds bad input should not wait for.
                from sim.runtime.inputs.assets import RunAssets
                from sim.workflows.experiment.base import Experiment, Job
                from sim.workflows.experiment.in_process import InProcess

            executor = InProcess(cluster, "run", trains=resolved.trains_weights)
            resources.callback(executor.close)
            executor.workers[0].actors()  # They start while the pools are built.
            observer.stage("Building the pools")
            import_at_once("sim.models.loading")
            assets = RunAssets(resolved, corpus, for_many_runs=False)
            assets.keep_requests_in(requests_in)
            assets.add_run(resolved, is_new=writer is not None and not has_checkpoint(directory))
            other = ResolvedConfig(beside) if beside else None
            if other:
                assets.add_run(other)
            assets.report(observer)
            if writer:
                job = Job("run", resolved, assets, directory, observer, keeps_model=True, writer=writer)
                executor.run(Experiment([job]))
        if other:
            job = Job(slug(other.config.strategy), other, assets, directory / BESIDE, observer)
            if job.is_complete() and not job.change():
                return
            job.make_room()
            observer.note(f"\nNow the same stream, with {job.name}:")
            try:
                executor.run(Experiment([job]))
            except RunError as error:  # The first run is whole without it.
                observer.warn(f"{job.name}: {error}")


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
    from sim.runtime.inputs.assets import RunAssets  # Bad input need not wait for torch.

    observer.stage("Checking that its inputs are the same")
    try:
        resolved = ResolvedConfig(config)
        now = RunAssets(resolved, resolved.read_corpus()).fingerprints(resolved)
        change = changed_inputs(run.facts.fingerprints, now)
    except InputError as error:
        change = str(error).rstrip(".")
    if change:
        raise InputError(f"Cannot resume {run.path}: {change}. `evolvesim report` shows it as it was.")


def _save_budget(run: Run, budget: float) -> None:
    """Keep a finished run's new budget, by which its report decides. Its other settings stay as they are."""
    saved = run.config.get("compare", {})
    if budget != CompareConfig(**saved).budget:
        settings = run.config | {"compare": saved | {"budget": budget}}
        write_whole(run.path / CONFIG_FILE, as_yaml(settings).encode())
