"""One run, from its config to its directory."""

from pathlib import Path

from cluster.placement import Placement, fit
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.data.reading import read_data
from sim.results.directory import new_directory
from sim.results.writer import RunWriter
from sim.simulation.observer import Observer
from sim.simulation.session import on_cluster


def run_simulation(config: Config, out: str | Path | None, observer: Observer, started: float) -> Path:
    """`started` is the moment, on the wall clock, from which the run's seconds count."""
    with new_directory(out, config.strategy) as directory, observer.working_in(directory):
        recipe = Recipe(config)
        with RunWriter(directory, recipe, started) as writer:
            _simulate(recipe, writer, observer)
        observer.stage("Writing the report")
        from sim.report.page import write_report  # matplotlib is slow to import.

        write_report([directory])
        writer.finish()
    return directory


def _simulate(recipe: Recipe, writer: RunWriter, observer: Observer) -> None:
    config = recipe.config
    observer.stage("Reading the data")
    corpus = read_data(config)
    observer.stage("Starting Ray")
    with on_cluster(observer):
        demand, _ = fit(config.cluster)
        # These import transformers, whose seconds bad input should not wait for.
        from sim.actors.team import Team
        from sim.simulation.loop import Simulation
        from sim.simulation.task_setups import build_setup

        with Team(Placement(demand, "run"), config.task) as team:
            observer.stage("Building the pools")
            setup = build_setup(config, corpus, for_many_runs=False)
            setup.admit(recipe)
            setup.report(observer)
            Simulation(recipe, setup, team, writer, observer).run()
