"""One run, from its config to its directory."""

from pathlib import Path

from cluster.connection import connect
from cluster.errors import CapacityError
from cluster.placement import fit
from sim.config.schema import Config
from sim.data.sources import read_corpus
from sim.errors import InputError
from sim.results.directory import new_directory
from sim.results.writer import RunWriter
from sim.simulation.observer import Observer


def run_simulation(config: Config, out: str | Path | None, observer: Observer, started: float) -> Path:
    """`started` is the moment, on the wall clock, from which the run's seconds count."""
    with (
        new_directory(out, config.strategy) as directory,
        observer.working_in(directory),
        RunWriter(directory, config, started) as writer,
    ):
        observer.stage("Reading the data")
        corpus = read_corpus(config.data)
        observer.stage("Starting Ray")
        try:
            with connect(observer.keeps_log):
                demand, _ = fit(config.cluster)
                # These import transformers, whose seconds bad input should not wait for.
                from sim.actors.team import Team
                from sim.simulation.loop import Simulation
                from sim.simulation.setup import Setup

                with Team(demand) as team:
                    observer.stage("Building the pools")
                    setup = Setup(config, corpus)
                    setup.report(observer)
                    Simulation(config, setup, team, writer, observer).run()
        except CapacityError as error:
            raise InputError(str(error)) from error
    return directory
