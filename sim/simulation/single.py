"""One run, from its config to its directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.importing import import_at_once
from cluster.placement import Placement, fit
from sim.config.layers import Overrides
from sim.config.load import load_config
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.data.reading import read_data
from sim.errors import InputError, RunError
from sim.results.changes import changed_inputs, inherited_settings
from sim.results.directory import SUMMARY, alone_in, drop_checkpoints, new_directory
from sim.results.run import Run
from sim.results.writer import RunWriter
from sim.simulation.observer import Observer
from sim.simulation.resuming import has_checkpoint, reopened, saved_config
from sim.simulation.session import on_cluster


def config_of_run(
    source: str | Path | None, overrides: Overrides, out: str | Path | None, resume: bool
) -> Config:
    """A run that is resumed keeps its own config, unless another is named."""
    saved = saved_config(out) if resume else None
    if resume and not (source or saved or overrides):
        raise InputError(
            f"{out} holds no saved settings. Give them again with --resume, or say --config demo."
        )
    return load_config(source or saved or "demo", overrides, [inherited_settings(saved and saved.parent)])


def run_simulation(
    config: Config, out: str | Path | None, observer: Observer, started: float, resume: bool = False
) -> Path:
    """`started` is the moment, on the wall clock, from which the run's seconds count."""
    with (
        _directory(config, out, resume, observer) as directory,
        _explaining_disk_errors(directory),
        observer.working_in(directory),
    ):
        if (directory / SUMMARY).exists() and Run(directory).completed:
            _check_inputs(Run(directory), config, observer)
            observer.note("The run is already complete.")
            _write_report(directory, observer)
        else:
            recipe = Recipe(config)
            with RunWriter(directory, recipe, started) as writer:
                _simulate(recipe, writer, observer)
            _write_report(directory, observer)
            writer.finish()
        drop_checkpoints(directory)
    return directory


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
    observer.stage("Checking that its inputs are the same")
    try:
        corpus = read_data(config)
        from sim.simulation.task_setups import build_setup  # Bad input need not wait for transformers.

        now = build_setup(config, corpus).fingerprints(Recipe(config))
        change = changed_inputs(run.summary["fingerprints"], now)
    except InputError as error:
        change = str(error).rstrip(".")
    if change:
        raise InputError(f"Cannot resume {run.path}: {change}. `evolvesim report` shows it as it was.")


def _write_report(directory: Path, observer: Observer) -> None:
    observer.stage("Writing the report")
    from sim.report.page import write_report  # matplotlib is slow to import.

    write_report([directory])


def _simulate(recipe: Recipe, writer: RunWriter, observer: Observer) -> None:
    config = recipe.config
    observer.stage("Reading the data")
    corpus = read_data(config)
    with on_cluster(observer, config.cluster.device):
        demand, _ = fit(config.cluster)
        # These import transformers, whose seconds bad input should not wait for.
        from sim.actors.team import TASKS, Team

        with Team(Placement(demand, "run"), config.task) as team:
            observer.stage("Building the pools")
            import_at_once(TASKS)  # While the actors start.
            from sim.simulation.loop import Simulation
            from sim.simulation.recovery import run_to_end
            from sim.simulation.task_setups import build_setup

            setup = build_setup(config, corpus, for_many_runs=False)
            setup.admit(recipe, is_new=not has_checkpoint(writer.directory))
            setup.report(observer)
            run_to_end(Simulation(recipe, setup, team, writer, observer))
