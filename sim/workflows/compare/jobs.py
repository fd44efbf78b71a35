"""A comparison's runs: their data, their folders, and which of them are finished already."""

from pathlib import Path

from sim.config.layers import read_yaml
from sim.config.schema import shared_settings
from sim.core.errors import InputError
from sim.core.wording import counted
from sim.data.shortcomings import check_enough_to_compare
from sim.resolve.load import parts_of
from sim.resolve.resolved import ResolvedConfig
from sim.results.comparison import INDEX, run_directory
from sim.results.evidence.logged import records_replies
from sim.results.run import Run
from sim.results.storage.changes import changed_inputs, changed_settings
from sim.results.storage.directory import CONFIG_FILE, SUMMARY, drop_checkpoints
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Observer
from sim.workflows.compare.plan import ComparisonPlan, Row
from sim.workflows.experiment.base import Job


class Jobs:
    """It reads a comparison's data, and makes the job of any row and seed.

    Args:
        plan: The comparison's rows and seeds.
        directory: Its folder, which may hold an earlier attempt.
        observer: Is told about the data.
    """

    def __init__(self, plan: ComparisonPlan, directory: Path, observer: Observer) -> None:
        self.plan, self._directory, self._observer = plan, directory, observer
        earlier = [Run(summary.parent) for summary in directory.glob(f"runs/*/*/{SUMMARY}")]
        if earlier:
            saved = shared_settings(read_yaml(directory / CONFIG_FILE, "config"))
            self._refuse(changed_settings(saved, plan.config))
        observer.stage("Reading the data")
        first = ResolvedConfig(plan.rows[0].config)
        self._assets = assets = RunAssets(first, first.read_corpus())
        assets.keep_requests_in(directory)
        if not (directory / INDEX).is_file():  # One that has begun may be finished.
            check_enough_to_compare(first.config, assets.pools)
        if plan.are_default:
            self.plan = plan = plan.only([row for row in plan.rows if self._applies(row)])
        # Seed by seed, so that a comparison that is cut short has all of its rows.
        self._planned = [self.job(row, seed) for seed in plan.seeds for row in plan.rows]
        if completed := next((run for run in earlier if run.completed), None):
            self._refuse(changed_inputs(completed.facts.fingerprints, assets.input_fingerprints))
        assets.report(observer)
        assets.refuse_guessing_judge()

    def directory_of(self, row: Row, seed: int) -> Path:
        return run_directory(self._directory, row.folder, seed)

    def job(self, row: Row, seed: int) -> Job:
        """Return the job of one run, checked against the data."""
        keep = self.plan.config.compare.keep_models
        job = Job(
            name=f"{row.label}, seed {seed}",
            resolved=ResolvedConfig(row.config.model_copy(update={"seed": seed})),
            assets=self._assets,
            directory=self.directory_of(row, seed),
            keeps_model=seed == self.plan.seeds[0] if keep == "first" else bool(keep),
        )
        self._assets.add_run(job.resolved, is_new=not (job.directory / SUMMARY).exists())
        return job

    def left(self) -> list[Job]:
        """Return the planned jobs that have yet to finish. Of each seed, those without training are first."""
        finished = {job.name for job in self._planned if is_finished(job)}
        outdated = {job.name for job in self._planned if job.name in finished and _lacks_logged_replies(job)}
        if outdated:
            self._observer.warn(
                f"Running {counted(len(outdated), 'finished run')} again, to compare with the log's own "
                "replies, which an earlier release did not record. The old ones are kept beside them."
            )
        finished -= outdated
        if finished:
            self._observer.note(f"{len(finished)} of {len(self._planned)} runs are already finished.")
        left = [job for job in self._planned if job.name not in finished]
        return sorted(left, key=lambda job: (job.resolved.config.seed, job.resolved.trains_weights))

    def _applies(self, row: Row) -> bool:
        """Tell whether the data has what a row needs, and say so if it has not."""
        needs_calibration = any(part.needs_calibration for part, _ in parts_of(row.config).values())
        if needs_calibration and not self._assets.has_calibration:
            self._observer.note(f"{row.label} is left out, since the data leaves no calibration questions.")
            return False
        return True

    def _refuse(self, change: str) -> None:
        """Refuse any change of what all rows share, or new rows would replace another comparison's tables."""
        if change:
            raise InputError(
                f"{self._directory} holds another comparison: {change}. Give --out a new folder."
            )


def is_finished(job: Job) -> bool:
    """Tell whether a job has completed in its folder. Raise if another one has."""
    if not job.is_complete():
        return False
    if change := job.change():
        raise InputError(
            f"The finished run {job.directory} does not belong to this comparison: {change}. "
            "To keep both, give the new settings a row of their own, as STRATEGY@TAG with "
            "compare.settings.@TAG.KEY=VALUE. Or give --out a new folder."
        )
    drop_checkpoints(job.directory)  # A kill may have come just before that.
    return True


def _lacks_logged_replies(job: Job) -> bool:
    """Tell whether a finished run cannot be set beside the log's replies, so that advice would be blind."""
    stream = job.assets.pools.stream
    has_replies = any(sample.logged for sample in (*stream.log, *stream.later))
    return has_replies and job.resolved.config.stream.holds_out and not records_replies(Run(job.directory))
