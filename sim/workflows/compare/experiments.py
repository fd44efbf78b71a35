"""What a comparison runs: its rows and, given `compare.minutes`, trials and seeds in the time left."""

import time
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

from sim.core.errors import InputError
from sim.results.decision.on_log import OnLog
from sim.results.decision.rule import rank
from sim.results.run import Run
from sim.results.storage.sweep_state import Report
from sim.runtime.observer import EpisodeCount, Observer
from sim.workflows.compare.jobs import Jobs, is_finished
from sim.workflows.compare.plan import NO_UPDATE, ComparisonPlan, Row
from sim.workflows.experiment.base import Experiment, Job

WHOLE_LOG = 1.7
"""The time of a run over the whole log, in runs over the part that a comparison replays."""
SECONDS_TO_REPORT = 15
MOST_SEEDS = 30
SHARE_FOR_SEEDS = 1 / 3
"""The most of the budget that the search leaves for one more seed."""


class FixedRows(Experiment):
    """A fixed list of jobs, of which one that fails stops no other.

    Args:
        jobs: Makes the comparison's jobs.
        left: Those to run, in order.
        observer: Receives their progress.
    """

    def __init__(self, jobs: Jobs, left: Sequence[Job], observer: Observer) -> None:
        episodes = {job.name: job.resolved.config.stream.episodes for job in left}
        self._count = EpisodeCount(observer, "Comparing", episodes)
        super().__init__(replace(job, observer=self._count.observer_of(job.name)) for job in left)
        self._jobs, self._observer = jobs, observer
        self._planned, self._ended = set(episodes), 0

    @property
    def plan(self) -> ComparisonPlan:
        """The rows and seeds that the tables are to show."""
        return self._jobs.plan

    def on_complete(self, job: Job, report: Report) -> None:
        self._announce(job, job.resolved.components.scorecard.in_brief(report.metrics))

    def on_failure(self, job: Job, error: Exception) -> None:
        if isinstance(error, InputError):  # It is about what all runs share.
            raise error
        self._announce(job, "failed")
        self._observer.warn(f"{job.name}: {error}")

    def _announce(self, job: Job, result: str) -> None:
        self._ended += 1
        if job.name in self._planned:
            self._observer.note(f"[{self._ended}/{len(self._planned)}] {job.name}: {result}")
            self._count.reached(job.name)
        else:
            self._observer.note(f"[{self._ended}] {job.name}: {result}")


class TimedRows(FixedRows):
    """The same jobs, then trials of other settings, and then more seeds, until the time is up.

    The time is not up before two rows have finished, so that there is an answer. It leaves enough to make
    the model to ship. Settings are searched only on a log, where the later queries can test the choice.

    Args:
        started: The Unix time from which `compare.minutes` counts.
    """

    def __init__(self, jobs: Jobs, left: Sequence[Job], observer: Observer, started: float) -> None:
        from sim.workflows.compare.search import Search  # It imports Ray Tune.

        super().__init__(jobs, left, observer)
        plan = jobs.plan
        self._started, self._seconds = started, 60 * (plan.config.compare.minutes or inf)
        self._search = Search(plan)
        self._seeds = len(plan.seeds)
        self._rows = {jobs.directory_of(row, plan.seeds[0]): row for row in plan.rows}
        """The planned rows and the trials, by the folder of their first seed."""
        self._runs: dict[Path, Run] = {}
        """The completed runs in those folders."""
        self._results: dict[Path, OnLog] = {}
        self._proposed = {job.directory for job in left}
        for folder in self._rows.keys() - self._proposed:
            self._record(folder)

    @property
    def plan(self) -> ComparisonPlan:
        return self._jobs.plan.extended(self._search.winners, self._seeds)

    def on_report(self, job: Job, report: Report) -> None:
        if job.name not in self._planned:
            self._observer.progress("Using the time that is left", time.time() - self._started, self._seconds)

    def on_complete(self, job: Job, report: Report) -> None:
        super().on_complete(job, report)
        if job.directory in self._rows:
            self._record(job.directory)

    def propose(self) -> Job | None:
        while (job := self._next_trial() or self._next_seed()) and is_finished(job):
            if job.directory in self._rows:
                self._record(job.directory)
        if job:
            job.make_room()
        return job

    def _next_trial(self) -> Job | None:
        seed_seconds = self._seconds_a_seed()
        wants_seed = (
            self._seeds == 1 and self._seeds_matter() and seed_seconds < SHARE_FOR_SEEDS * self._seconds
        )
        row = self._search.propose(self._seconds_left() - (seed_seconds if wants_seed else 0))
        if row is None:
            return None
        job = self._jobs.job(row, self.plan.seeds[0])
        self._rows[job.directory] = row
        self._proposed.add(job.directory)
        return job

    def _next_seed(self) -> Job | None:
        """Return a run that the tables lack or, if all rows have the time for another seed, its first."""
        plan = self.plan
        for seed in plan.seeds:
            for row in filter(self._first_run, plan.rows):
                if (folder := self._jobs.directory_of(row, seed)) not in self._proposed | self._runs.keys():
                    self._proposed.add(folder)
                    return self._jobs.job(row, seed)
        has_time = 0 < self._seconds_a_seed() <= self._seconds_left()
        if (
            has_time
            and self._seeds < MOST_SEEDS
            and self._seeds_matter()
            and all(map(self._first_run, plan.rows))
        ):
            self._seeds += 1
            return self._next_seed()
        return None

    def _record(self, folder: Path) -> None:
        """Take in a completed run of the first seed, and move the deadline to suit the best row."""
        self._runs[folder] = Run(folder)
        plan, leader_seconds = self._jobs.plan, 0.0
        frozen = next((self._first_run(row) for row in plan.rows if row.label == NO_UPDATE), None)
        if frozen and plan.config.stream.holds_out:
            for path, run in self._runs.items():
                if path not in self._results and run.facts.learns and not run.facts.updates_once:
                    self._results[path] = OnLog.of(self._rows[path].label, [run], frozen)
                    self._search.record(self._rows[path], self._results[path])
        if (leader := self._leader()) and plan.config.compare.ship:
            leader_seconds = leader.runs[0].facts.seconds.total
        if len(self._runs) >= min(2, len(plan.rows)):
            self.deadline = self._started + self._seconds - WHOLE_LOG * leader_seconds - SECONDS_TO_REPORT

    def _first_run(self, row: Row) -> Run | None:
        return self._runs.get(self._jobs.directory_of(row, self._jobs.plan.seeds[0]))

    def _leader(self) -> OnLog | None:
        budget = self._jobs.plan.config.compare.budget
        return min(self._results.values(), key=lambda result: rank(result, budget), default=None)

    def _seeds_matter(self) -> bool:
        leader = self._leader()
        return leader is None or leader.depends_on_seed

    def _seconds_a_seed(self) -> float:
        return sum(run.facts.seconds.total for run in map(self._first_run, self.plan.rows) if run)

    def _seconds_left(self) -> float:
        return self.deadline - time.time()
