"""The one loop that drives a simulation: it resumes, saves checkpoints, and replaces actors that die."""

import time
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import count

from cluster.errors import CapacityError, ProcessDiedError
from sim.core.errors import InputError, RunError
from sim.core.files import private
from sim.results.run import Run
from sim.results.storage.changes import changed_inputs
from sim.results.storage.directory import ERROR_LOG, drop_checkpoints
from sim.results.storage.sweep_state import Report
from sim.runtime.actors import ActorGroup
from sim.runtime.checkpoint_store import CheckpointStore
from sim.runtime.simulation import Simulation
from sim.runtime.simulator import Simulator
from sim.workflows.experiment.base import Job, Outcome


class Worker:
    """One group of actors that runs job after job, since actors take many seconds to start.

    Args:
        start_actors: Starts a group. It is called for the first job, and after a job has failed.
    """

    def __init__(self, start_actors: Callable[[], ActorGroup]) -> None:
        self._start_actors = start_actors
        self._actors: ActorGroup | None = None

    def actors(self) -> ActorGroup:
        """Return its actors, which start now unless they are there."""
        if self._actors is None or self._actors.is_closed:
            self._actors = self._start_actors()
        return self._actors

    def close(self) -> None:
        """End its actors. Called from another thread, this interrupts the job that runs."""
        if self._actors and not self._actors.is_closed:
            self._actors.close()

    def run(self, job: Job) -> Generator[Outcome, None, None]:
        """Run a job, and yield each of its outcomes. Closing the generator leaves it `interrupted`."""
        actors = self.actors()
        actors.hand_to(job.name)
        job.directory.mkdir(parents=True, exist_ok=True)
        try:
            with job.writer or job.resolved.writer(job.directory, time.time()) as writer:
                simulation = Simulation(job.resolved, job.assets, actors, writer, job.observer)
                yield from _run_with_restarts(simulation, job)
                last = _report(simulation)
        except Exception as error:
            if not isinstance(error, InputError):  # Refused input must leave the folder as it was.
                with suppress(OSError):  # The disk may be full.
                    private(job.directory / ERROR_LOG).write_text(traceback.format_exc(), encoding="utf-8")
            self.close()  # Its ranks may be out of step.
            yield error
        else:
            drop_checkpoints(job.directory)
            yield last


def _run_with_restarts(simulation: Simulation, job: Job) -> Iterator[Report]:
    allowed = simulation.config.checkpoint.restarts
    for restarts in count():
        try:
            yield from _run_from_checkpoint(simulation, job)
            return
        except Exception as error:
            if simulation.actors.is_closed:  # They were ended on purpose.
                raise KeyboardInterrupt from None
            if not isinstance(error.__cause__, ProcessDiedError):
                raise
            if restarts == allowed:
                raise RunError(f"{error}. checkpoint.restarts={allowed} allows no more tries.") from error
        job.observer.warn(f"A process of the run died. Replacing it: restart {restarts + 1} of {allowed}.")
        simulation.writer.totals.restarts += 1
        try:
            simulation.actors.renew()
        except CapacityError as error:
            raise RunError(
                "A process of the run died, and the cluster has no room for another. "
                "Add nodes or lower cluster.workers, and resume."
            ) from error


def _run_from_checkpoint(simulation: Simulation, job: Job) -> Iterator[Report]:
    """Run to the end, with a report after each evaluation but the last."""
    every = simulation.config.checkpoint.every
    checkpoints = CheckpointStore(job.directory, every, job.observer, job.checkpoint_minutes)
    checkpoint, inputs = checkpoints.latest(), job.assets.fingerprints(job.resolved)
    if checkpoint and (change := changed_inputs(checkpoint.progress.fingerprints, inputs)):
        raise InputError(f"Cannot resume {job.directory}: {change}.")
    simulation.start(checkpoint)
    if simulation.episode == 0:
        yield _report(simulation)
    while not simulation.is_over:
        simulation.advance()
        if not simulation.is_over:
            checkpoints.save_if_due(simulation.episode, simulation.checkpoint)
            if simulation.eval_size:
                yield _report(simulation)
    simulation.finish(job.keeps_model)


def _report(simulation: Simulation) -> Report:
    facts = Run(simulation.writer.directory).facts
    return Report(
        episode=simulation.episode,
        progress=100 * simulation.resolved.components.stream.progress(simulation.config, simulation.episode),
        metrics=simulation.writer.totals.history[-1],
        initial=simulation.actors.simulator.call(Simulator.initial_metrics, simulation.eval_size),
        means={column: facts.mean[key] for column, key in simulation.card.means.items()},
        compute_seconds=facts.seconds.serve + facts.seconds.update + facts.seconds.evaluate,
        team=simulation.actors.name,
        nodes=facts.nodes,
    )
