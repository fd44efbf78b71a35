"""An experiment: which simulations to run, when to stop them, and what to do with their results."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from sim.config.schema import COMMAND_SECTIONS, MACHINE_SECTIONS
from sim.resolve.resolved import ResolvedConfig
from sim.results.run import Run
from sim.results.storage.changes import changed_inputs, changed_settings
from sim.results.storage.directory import SUMMARY, move_aside
from sim.results.storage.space import Point
from sim.results.storage.sweep_state import Report
from sim.results.writer import RunWriter
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Observer, Silent
from sim.runtime.resuming import has_checkpoint

Outcome = Report | Exception
"""What a running job gives: a report after each evaluation, or the error that ended it."""


@dataclass(frozen=True)
class Job:
    """One simulation to run, or to go on with from the last checkpoint in its directory.

    Args:
        name: Its name in messages and on Ray's dashboard, unique within the experiment.
        resolved: Its settings and seed.
        assets: Its data and first version, which jobs may share.
        directory: The run's folder, on this machine.
        observer: Receives its progress.
        keeps_model: Whether to save the final version.
        checkpoint_minutes: If given, the work between two checkpoints, in place of `checkpoint.every`.
        searched: The values that a search chose for it, for Tune's loggers.
        writer: The writer of `directory`, if the caller has opened one already.
    """

    name: str
    resolved: ResolvedConfig
    assets: RunAssets
    directory: Path
    observer: Observer = field(default_factory=Silent)
    keeps_model: bool = False
    checkpoint_minutes: float | None = None
    searched: Point = field(default_factory=dict)
    writer: RunWriter | None = None

    def is_complete(self) -> bool:
        """Tell whether its directory holds a completed run. `change` tells whether that is this job."""
        return (self.directory / SUMMARY).is_file() and Run(self.directory).completed

    def change(self) -> str:
        """Describe how its settings, data, model or code differ from those of the run in its directory."""
        run, ignored = Run(self.directory), (*MACHINE_SECTIONS, *COMMAND_SECTIONS)
        settings = changed_settings(run.config, self.resolved.config, ignored)
        return settings or changed_inputs(run.facts.fingerprints, self.assets.fingerprints(self.resolved))

    def make_room(self) -> None:
        """Rename whatever its directory holds, unless the job can go on from a checkpoint there."""
        if not has_checkpoint(self.directory) or self.change():
            move_aside(self.directory)


class Experiment:
    """Jobs, a proposer, a stopper and a deadline, for either executor to carry out.

    As it stands, it runs the given jobs in order, and raises the first error. A subclass overrides
    `propose` to search, `should_stop` to end poor jobs early, and the `on_` methods to keep its records.
    An executor never makes two calls at once.

    Args:
        jobs: The jobs to run first.
        deadline: The Unix time after which no job starts. Running ones pause at their next evaluation, and
            keep their checkpoints, as after Ctrl-C.
    """

    def __init__(self, jobs: Iterable[Job] = (), deadline: float = inf) -> None:
        self.waiting, self.deadline = deque(jobs), deadline

    def propose(self) -> Job | None:
        """Return a new job when none is waiting, or None. It is asked again while any job runs."""
        return None

    def should_stop(self, job: Job, report: Report) -> bool:
        """Tell whether an unfinished job is not worth going on with."""
        return False

    def on_start(self, job: Job) -> None:
        """Called when a job starts, and again if it has to start in another process."""

    def on_report(self, job: Job, report: Report) -> None:
        """Called after each evaluation, from that of episode 0. Going back to a checkpoint repeats some."""

    def on_complete(self, job: Job, report: Report) -> None:
        """Called with a job's last report, once its directory is whole."""

    def on_stop(self, job: Job) -> None:
        """Called when `should_stop` has ended a job."""

    def on_failure(self, job: Job, error: Exception) -> None:
        """Called when a job has failed for good. Raising ends the experiment."""
        raise error

    def next_job(self) -> Job | None:
        """Return the job for an executor to start. The experiment ends when there is none, and none runs."""
        if time.time() >= self.deadline:
            return None
        return self.waiting.popleft() if self.waiting else self.propose()

    def record(self, job: Job, outcome: Outcome) -> bool:
        """Take a job's latest outcome from an executor, and tell whether the job goes on."""
        if isinstance(outcome, Exception):
            self.on_failure(job, outcome)
            return False
        self.on_report(job, outcome)
        if outcome.episode == job.resolved.config.stream.episodes:
            self.on_complete(job, outcome)
            return False
        if self.should_stop(job, outcome):
            self.on_stop(job)
            return False
        return time.time() < self.deadline
