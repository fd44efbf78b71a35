"""A Tune trial: one simulation, on actors that the next trial in this process takes over."""

import os
import time
import traceback
from collections.abc import Generator
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import ray
from ray import tune

from cluster.errors import ProcessDiedError
from cluster.folders import Folder
from cluster.placement import Placement, ResourceRequest
from cluster.shipping import Files, unpack
from sim.resolve.resolved import ResolvedConfig
from sim.results.directory import ERROR_LOG
from sim.results.run import Run
from sim.results.sweep_state import CHECKPOINT, Report, SweepState, mean_report, trial_name
from sim.runtime.actors import ActorGroup, LocalActors
from sim.runtime.assets import RunAssets
from sim.runtime.checkpoint import Checkpoint, DamagedError
from sim.runtime.observer import Silent
from sim.runtime.ray_actors import RayActors
from sim.runtime.simulation import Simulation
from sim.runtime.simulator import Simulator
from sim.workflows.sweep.stopping import for_scheduler
from sim.workflows.sweep.trial_store import shards_name

Result = dict[str, Any]


class SimulationTrial(tune.Trainable):
    """A trainable that runs one simulation, with a step for each evaluation.

    A step raises only if a process died, which Tune tries again.
    """

    def setup(self, config: dict[str, Any], store: Any, request: ResourceRequest, state: SweepState) -> None:
        """Set up the first trial. Of `state`, only the rules and the metrics are read."""
        os.environ.update(request.variables | request.secrets)  # Before the hub's libraries are imported.
        self._store, self._request, self._state = store, request, state
        self._actors: ActorGroup | None = None
        self._shared: tuple[ray.ObjectRef, RunAssets] | None = None
        self._results = self._run(config["trial"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._results = self._run(new_config["trial"])
        return True

    def step(self) -> Result:
        try:
            return next(self._results)
        except Exception as error:
            if isinstance(error.__cause__, ProcessDiedError) or self._actors is None:
                raise
            self._actors.close()  # Its ranks may be out of step.
            self._actors = None
            return {"failure": str(error).strip() or type(error).__name__, "done": True}

    def cleanup(self) -> None:
        self._results.close()

    def _run(self, number: int) -> Generator[Result, None, None]:
        started = time.time()
        assignment, files, shards = ray.get(self._store.take.remote(number))
        resolved: ResolvedConfig = ray.get(assignment.resolved)
        self._actors = self._actors or self._start_actors(resolved.config.cluster.local)
        self._actors.hand_to(trial_name(number))
        if self._shared is None or self._shared[0] != assignment.assets:
            self._shared = assignment.assets, ray.get(assignment.assets)
        with TemporaryDirectory(dir=self.logdir) as folder:
            writer = resolved.writer(Path(folder), started)
            simulation = Simulation(resolved, self._shared[1], self._actors, writer, Silent())
            try:
                with writer:
                    simulation.start(_reopened(files, shards, Path(folder)))
                    del files
                    yield from self._evaluations(number, simulation)
                    simulation.finish(keep_model=False)
            except Exception:
                Path(folder, ERROR_LOG).write_text(traceback.format_exc(), encoding="utf-8")
                raise
            finally:
                ray.get(self._store.store.remote(number, writer.files()))
            reports = [self._report(simulation)]
        reports += [self._other_seed(resolved, offset) for offset in range(1, self._state.rules.seeds)]
        yield self._result(mean_report(reports), is_last=True)

    def _other_seed(self, resolved: ResolvedConfig, offset: int) -> Report:
        """Run the trial again with a later seed, and return the last report."""
        assert self._shared and self._actors
        other = copy(resolved)
        other.config = resolved.config.model_copy(update={"seed": resolved.config.seed + offset})
        with TemporaryDirectory(dir=self.logdir) as folder, other.writer(Path(folder), time.time()) as writer:
            simulation = Simulation(other, self._shared[1], self._actors, writer, Silent())
            simulation.start()
            while not simulation.is_over:
                simulation.advance()
            return self._report(simulation)

    def _evaluations(self, number: int, simulation: Simulation) -> Generator[Result, None, None]:
        """Run every episode, with a result after each evaluation but the last."""
        saved_at, is_due = time.monotonic(), False
        while not simulation.is_over:
            simulation.advance()
            if simulation.is_over:
                return
            if simulation.eval_size:
                ray.get(self._store.store.remote(number, simulation.writer.files()))
                is_due = time.monotonic() - saved_at >= 60 * simulation.config.sweep.checkpoint_minutes
            # With a lag, the ranks may be busy at every evaluation.
            if is_due and self._save(number, simulation):
                saved_at, is_due = time.monotonic(), False
            if simulation.eval_size:
                yield self._result(self._report(simulation), is_last=False)

    def _save(self, number: int, simulation: Simulation) -> bool:
        """Save a checkpoint in the sweep's directory, and tell whether the run could give one."""
        store, episode = self._store, simulation.episode
        if checkpoint := simulation.checkpoint(ray.get(store.new_shards.remote(number, episode))):
            files = {**simulation.writer.files(), CHECKPOINT: np.frombuffer(checkpoint.to_bytes(), np.uint8)}
            ray.get(store.store_checkpoint.remote(number, episode, files))
        return checkpoint is not None

    def _start_actors(self, local: bool) -> ActorGroup:
        if local:
            return LocalActors(self._request.threads, self._request.on_gpu)
        group = ray.util.get_current_placement_group()
        return RayActors(Placement(self._request, "sweep", group), owns_placement=False)

    def _report(self, simulation: Simulation) -> Report:
        config, summary = simulation.config, Run(simulation.writer.directory).summary
        return Report(
            episode=simulation.episode,
            progress=100 * simulation.resolved.components.stream.progress(config, simulation.episode),
            metrics=simulation.writer.totals.history[-1],
            initial=simulation.actors.simulator.call(Simulator.initial_metrics, simulation.eval_size),
            means={column: summary["mean"][key] for column, key in simulation.card.means.items()},
            compute_seconds=sum(summary["seconds"][part] for part in ("serve", "update", "evaluate")),
            team=simulation.actors.name,
            nodes=summary["nodes"],
        )

    def _result(self, report: Report, is_last: bool) -> Result:
        return {
            **{key: value for key, value in report.metrics.items() if value is not None},
            **for_scheduler(report, self._state),
            "episode": report.episode,
            "report": report.model_dump_json(),
            "completed": is_last,
            "done": is_last,
        }


def _reopened(files: Files, shards: dict[str, Folder], folder: Path) -> Checkpoint | None:
    """Return the trial's checkpoint, if it has a whole one, and put its tables in `folder`."""
    if CHECKPOINT not in files:
        return None
    unpack({name: content for name, content in files.items() if name != CHECKPOINT}, folder)
    try:
        checkpoint = Checkpoint.from_bytes(files[CHECKPOINT].tobytes())
        return checkpoint.checked(folder, shards.get(shards_name(checkpoint.progress.episode)))
    except DamagedError:
        return None  # The trial starts over.
