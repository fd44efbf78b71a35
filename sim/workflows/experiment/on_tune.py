"""The executor that makes each job a trial of Ray Tune, and so spreads to nodes that join later."""

import os
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from math import inf
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cluster.config import ClusterConfig
from cluster.folders import Folder
from cluster.on_ray.placement import Placement, ResourceRequest, fit
from cluster.process import patching
from cluster.shipping import Shelf, pinned_to
from sim.core.errors import RunError
from sim.results.storage.sweep_state import Report
from sim.runtime.actors import ActorGroup, LocalActors
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.ray_actors import RayActors
from sim.workflows.experiment.base import Experiment, Job, Outcome
from sim.workflows.experiment.worker import Worker

Result = dict[str, Any]
SECONDS_TO_STOP = 2
DIED = (
    "Its process died on every try; see run.log. If it ran out of memory, lower cluster.pass_tokens, "
    "or raise cluster.threads so that fewer trials run at once."
)


class OnTune:
    """An executor whose workers are Tune's trainables, each in a placement group of its own.

    Each worker gets a copy of the jobs' `RunAssets`, so fill those before `run`. Tune's own state is
    thrown away: it is pickled, and holds for one version of Ray.

    Args:
        cluster: The resources of one job. If they are local, a job computes in its trainable's process.
        most: The most jobs to run at once on the cluster as it is now.
    """

    def __init__(self, cluster: ClusterConfig, most: int) -> None:
        self._cluster = cluster
        self._request, self.at_once = fit(cluster, most)

    def run(self, experiment: Experiment, name: str, restarts: int, loggers: Sequence[tune.Callback]) -> None:
        """Carry out an experiment.

        Args:
            experiment: The jobs, and what to do with their results.
            name: The name under which Tune's loggers file it.
            restarts: How often to try a job again whose trainable has died.
            loggers: Tune's callbacks, which see each job's `searched` values and metrics.
        """
        cluster, request = self._cluster, self._request
        most = cluster.max_cores // (request.workers * request.threads) if cluster.max_cores else inf
        jobs = _Jobs(experiment, self.at_once, most)
        # Unless it is local, a trainable only waits for its actors, and takes no share of the bundles.
        bundles = request.bundles if cluster.local else [{}, *request.bundles]
        switches = {
            "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints a heading even when told to be silent.
            "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
            "TUNE_FORCE_TRIAL_CLEANUP_S": str(SECONDS_TO_STOP),
            "TUNE_MAX_PENDING_TRIALS_PG": str(self.at_once),
        }
        with (
            closing(jobs),
            TemporaryDirectory(prefix="evolvesim-") as storage,
            patching.environment(switches),
            _restoring_ctrl_c(),
        ):
            tune.run(
                tune.with_parameters(JobTrainable, shelf=jobs.shelf, request=request, local=cluster.local),
                name=name,
                search_alg=jobs,
                num_samples=-1,
                scheduler=_Outcomes(jobs),
                resources_per_trial=tune.PlacementGroupFactory(bundles),
                reuse_actors=True,
                max_failures=restarts,
                raise_on_failed_trial=False,
                callbacks=[_Lifecycle(jobs), *loggers],
                trial_name_creator=lambda trial: trial.config["job"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                storage_path=storage,
                verbose=0,
            )
        if not jobs.is_exhausted:
            raise KeyboardInterrupt  # Tune caught it, to end the trials' actors.


class JobTrainable(tune.Trainable):
    """A worker as a trainable, with a step for each of a job's outcomes. It may be on any node."""

    def setup(self, config: dict[str, Any], shelf: Any, request: ResourceRequest, local: bool) -> None:
        os.environ.update(request.variables | request.secrets)  # Before the hub's libraries are imported.
        self._shelf, self._request, self._local = shelf, request, local
        self._worker = Worker(self._start_actors)
        self._assets: dict[ray.ObjectRef, RunAssets] = {}
        self._results = self._run(config["job"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._results = self._run(new_config["job"])
        return True

    def step(self) -> Result:
        return next(self._results)

    def cleanup(self) -> None:
        self._results.close()

    def _run(self, name: str) -> Generator[Result, None, None]:
        stored_job, stored_assets, folder = ray.get(self._shelf.get.remote(name))
        if stored_assets not in self._assets:
            self._assets = {stored_assets: ray.get(stored_assets)}
        with folder.working_copy() as (directory, send):
            job = replace(ray.get(stored_job), assets=self._assets[stored_assets], directory=directory)
            self._trains = job.resolved.trains_weights
            with closing(self._worker.run(job)) as outcomes:
                for outcome in outcomes:
                    send()
                    yield _as_result(outcome)

    def _start_actors(self) -> ActorGroup:
        if self._local:
            return LocalActors(self._request.threads, self._request.on_gpu)
        group = ray.util.get_current_placement_group()
        return RayActors(Placement(self._request, "sweep", group), owns_placement=False, trains=self._trains)


class _Jobs(Searcher):
    """The experiment's proposer, as Tune's searcher.

    Tune copies and logs a trial's config, so that holds only a job's name. The job waits on a shelf.
    """

    def __init__(self, experiment: Experiment, at_once: int, most: float) -> None:
        super().__init__()
        here = pinned_to(ray.get_runtime_context().get_node_id())
        self.shelf: Any = ray.remote(**here)(Shelf).remote()
        self.is_exhausted = False
        self._experiment, self._at_once, self._most = experiment, at_once, most
        self._live: dict[str, Job] = {}
        self._running: set[str] = set()
        self._stored_assets: dict[RunAssets, Any] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        # One job waits, for actors that come free or a new node. More would be proposed knowing less.
        if len(self._live) >= min(max(self._at_once, len(self._running) + 1), self._most):
            return None
        if job := self._experiment.next_job():
            self._shelve(job)
            return {"job": job.name, **job.searched}
        self.is_exhausted = not self._live
        return Searcher.FINISHED if self.is_exhausted else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, since `record` has passed the result on."""

    def started(self, trial: Trial) -> None:
        self._running.add(trial.config["job"])
        self._experiment.on_start(self._live[trial.config["job"]])

    def record(self, trial: Trial, result: Result) -> bool:
        """Pass a trial's result on to the experiment, and tell whether the trial goes on."""
        name, report = trial.config["job"], result.get("report")
        outcome = Report.model_validate_json(report) if report else RunError(result["failure"])
        if name in self._live and not self._experiment.record(self._live[name], outcome):
            del self._live[name]
            self._running.discard(name)
        return name in self._live

    def close(self) -> None:
        ray.kill(self.shelf)

    def _shelve(self, job: Job) -> None:
        job.resolved.share()
        if job.assets not in self._stored_assets:
            job.assets.task.language_model.share()
            self._stored_assets[job.assets] = ray.put(job.assets)
        assets = self._stored_assets[job.assets]
        job.directory.mkdir(parents=True, exist_ok=True)
        # As references, so that the shelf need not import what they hold.
        entry = ray.put(replace(job, assets=assets)), assets, Folder(job.directory).share()
        ray.get(self.shelf.put.remote(job.name, entry))
        self._live[job.name] = job


class _Outcomes(FIFOScheduler):
    """The experiment's stopper, as Tune's scheduler. It also ends a trial whose job is over."""

    def __init__(self, jobs: _Jobs) -> None:
        super().__init__()
        self._jobs = jobs

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Result) -> str:
        return self.CONTINUE if self._jobs.record(trial, result) else self.STOP


class _Lifecycle(tune.Callback):
    def __init__(self, jobs: _Jobs) -> None:
        self._jobs = jobs

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._jobs.started(trial)

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._jobs.record(trial, {"failure": DIED})


def _as_result(outcome: Outcome) -> Result:
    """Return an outcome as Tune's result. A job's failure is one too, since Tune would retry an exception."""
    if isinstance(outcome, Exception):
        return {"failure": str(outcome).strip() or type(outcome).__name__}
    metrics = {key: value for key, value in outcome.metrics.items() if value is not None}
    return metrics | {
        "episode": outcome.episode,
        "progress": outcome.progress,
        "report": outcome.model_dump_json(),
        "done": False,  # The scheduler ends each trial, whatever a metric is named.
    }


@contextmanager
def _restoring_ctrl_c() -> Iterator[None]:
    """Restore the SIGINT handler after the block. Tune leaves its own, which would swallow the next one."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
