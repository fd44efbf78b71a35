"""Taking a run to its end, though its actors may die on the way."""

from itertools import count

from cluster.errors import CapacityError, ProcessDiedError
from sim.core.errors import InputError, RunError
from sim.results.changes import changed_inputs
from sim.runtime.checkpoint_store import CheckpointStore
from sim.runtime.simulation import Simulation


def run_to_end(simulation: Simulation, keep_model: bool = True) -> None:
    """Run a simulation to its end, from its last checkpoint if it has one, replacing actors that die."""
    rules, observer = simulation.config.checkpoint, simulation.observer
    checkpoints = CheckpointStore(simulation.writer.directory, rules.every, observer)
    for restarts in count():
        try:
            _start(simulation, checkpoints)
            while not simulation.is_over:
                simulation.advance()
                if not simulation.is_over:
                    checkpoints.save_if_due(simulation.episode, simulation.checkpoint)
            simulation.finish(keep_model)
            return
        except RunError as error:
            if not isinstance(error.__cause__, ProcessDiedError) or simulation.actors.is_closed:
                raise
            if restarts == rules.restarts:
                raise RunError(f"{error}. checkpoint.restarts={restarts} allows no more tries.") from error
        observer.warn(f"A process of the run died. Replacing it: restart {restarts + 1} of {rules.restarts}.")
        simulation.writer.totals.restarts += 1
        try:
            simulation.actors.renew()
        except CapacityError as error:
            raise RunError(
                "A process of the run died, and the cluster has no room for another. "
                "Add nodes or lower cluster.workers, and resume."
            ) from error


def _start(simulation: Simulation, checkpoints: CheckpointStore) -> None:
    checkpoint = checkpoints.latest()
    if checkpoint:
        now = simulation.assets.fingerprints(simulation.resolved)
        if change := changed_inputs(checkpoint.progress.fingerprints, now):
            raise InputError(f"Cannot resume {simulation.writer.directory}: {change}.")
    simulation.start(checkpoint)
