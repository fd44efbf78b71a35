"""A Tune trial: one simulation, on a team of actors that the next trial in this process takes over."""

import time
import traceback
from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import ray
from ray import tune

from cluster.errors import ProcessDiedError
from cluster.placement import Demand, Placement
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.results.directory import ERROR_LOG
from sim.results.run import Run
from sim.results.writer import RunWriter
from sim.simulation.checkpoint import Checkpoint, DamagedError
from sim.simulation.loop import Simulation
from sim.simulation.observer import Silent
from sim.simulation.setup import Setup
from sim.tuning.ledger import CHECKPOINT, Report, trial_name
from sim.tuning.stopping import for_scheduler, progress

Result = dict[str, Any]


class SimulationTrial(tune.Trainable):
    """A step runs up to the next evaluation. It raises only if a process died, which Tune tries again."""

    def setup(self, config: dict[str, Any], board: Any, demand: Demand, task: str) -> None:
        self._board, self._demand, self._task = board, demand, task
        self._team: Team | None = None
        self._shared: tuple[ray.ObjectRef, Setup] | None = None
        self._results = self._run(config["trial"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._results = self._run(new_config["trial"])
        return True

    def step(self) -> Result:
        try:
            return next(self._results)
        except Exception as error:
            if isinstance(error.__cause__, ProcessDiedError) or self._team is None:
                raise
            self._team.dismiss()  # Its ranks may be out of step.
            self._team = None
            return {"failure": str(error).strip() or type(error).__name__, "done": True}

    def cleanup(self) -> None:
        self._results.close()

    def _run(self, number: int) -> Generator[Result, None, None]:
        started = time.time()
        if self._team is None:
            group = ray.util.get_current_placement_group()
            self._team = Team(Placement(self._demand, "sweep", group), self._task)
        self._team.hand_to(trial_name(number))
        assignment, saved = ray.get(self._board.take.remote(number))
        if self._shared is None or self._shared[0] != assignment.setup:
            self._shared = assignment.setup, ray.get(assignment.setup)
        recipe: Recipe = ray.get(assignment.recipe)
        with TemporaryDirectory(dir=self.logdir) as folder:
            writer = RunWriter(Path(folder), recipe, started)
            simulation = Simulation(recipe, self._shared[1], self._team, writer, Silent())
            try:
                with writer:
                    simulation.start(_opened(saved))
                    del saved
                    yield from self._evaluations(number, simulation)
                    simulation.finish(keep_model=False)
            except Exception:
                Path(folder, ERROR_LOG).write_text(traceback.format_exc(), encoding="utf-8")
                raise
            finally:
                ray.get(self._board.store.remote(number, writer.files()))
            last = self._result(simulation)
        yield last

    def _evaluations(self, number: int, simulation: Simulation) -> Generator[Result, None, None]:
        """Run every episode, with a result after each evaluation but the last."""
        saved_at, is_due = time.monotonic(), False
        while not simulation.is_over:
            simulation.advance()
            if simulation.is_over:
                return
            if simulation.exam_size:
                ray.get(self._board.store.remote(number, simulation.writer.files()))
                is_due = time.monotonic() - saved_at >= 60 * simulation.config.sweep.checkpoint_minutes
            # With a lag, the ranks may be busy at every evaluation.
            if is_due and (checkpoint := simulation.checkpoint()):
                content = np.frombuffer(checkpoint.to_bytes(), np.uint8)
                ray.get(self._board.store.remote(number, {CHECKPOINT: content}))
                del checkpoint, content
                saved_at, is_due = time.monotonic(), False
            if simulation.exam_size:
                yield self._result(simulation)

    def _result(self, simulation: Simulation) -> Result:
        config, summary = simulation.config, Run(simulation.writer.directory).summary
        report = Report(
            episode=simulation.episode,
            progress=progress(config, simulation.episode),
            metrics=simulation.marks.metrics,
            initial=simulation.baseline.on_first(simulation.exam_size),
            efr_mean=summary["mean"].get("efr"),
            compute_seconds=sum(summary["seconds"][part] for part in ("serve", "update", "evaluate")),
            team=simulation.team.name,
            nodes=summary["nodes"],
        )
        return {
            **{key: value for key, value in report.metrics.items() if value is not None},
            **for_scheduler(report, config.sweep),
            "episode": report.episode,
            "report": report.model_dump_json(),
            "completed": simulation.is_over,
            "done": simulation.is_over,
        }


def _opened(saved: np.ndarray | None) -> Checkpoint | None:
    try:
        return None if saved is None else Checkpoint.from_bytes(saved.tobytes())
    except DamagedError:
        return None  # The trial starts over.
