"""A comparison, from its plan to its directory."""

from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path

from sim.config.layers import read_yaml
from sim.config.schema import shared_settings
from sim.core.errors import InputError
from sim.core.wording import counted
from sim.data.shortcomings import check_enough_to_compare
from sim.report.page import write_report
from sim.resolve.load import complete
from sim.resolve.resolved import ResolvedConfig
from sim.results.advice.export import write_tables
from sim.results.advice.model_card import write_model_card
from sim.results.advice.writer import advise
from sim.results.comparison import INDEX, SHIP, Comparison, run_directory
from sim.results.evidence.logged import records_replies
from sim.results.run import Run
from sim.results.storage.changes import changed_inputs, changed_settings
from sim.results.storage.directory import (
    CONFIG_FILE,
    SUMMARY,
    alone_in,
    drop_checkpoints,
    is_blank,
    new_directory,
)
from sim.results.storage.migrations import FORMAT
from sim.results.storage.sweep_state import Report
from sim.results.writer import write_config, write_json
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import EpisodeCount, Observer
from sim.runtime.session import on_cluster
from sim.runtime.startup import trains_weights
from sim.workflows.compare.plan import ComparisonPlan
from sim.workflows.experiment.base import Experiment, Job
from sim.workflows.experiment.in_process import InProcess
from sim.workflows.simulate import run_winner


def run_comparison(plan: ComparisonPlan, out: str | Path | None, observer: Observer) -> Comparison:
    """Run what is left of a comparison, write its tables and report, and return it.

    Args:
        plan: Its rows and seeds.
        out: Its folder, which may hold an earlier attempt, or None for a new one under `runs/`.
        observer: Receives its progress.
    """
    earlier = Path(out).expanduser().absolute() if out is not None else None
    if earlier and not ((earlier / INDEX).is_file() or is_blank(earlier)):
        earlier = None
    cluster, rules = plan.config.cluster, plan.config.compare
    with (
        nullcontext(earlier) if earlier else new_directory(out, "compare") as directory,
        alone_in(directory),
        observer.working_in(directory, cluster.local),
        ExitStack() as connection,  # The model to ship is made on the same Ray.
    ):
        jobs = _jobs_left(plan, directory, observer)
        if jobs:
            most = min(len(jobs), rules.at_once or len(jobs))
            connection.enter_context(on_cluster(observer, cluster, most))
            _run(jobs, most, plan, directory, observer)
        else:
            _write_index(plan, directory)
        observer.stage("Writing the tables and the report")
        comparison = Comparison(directory)
        write_tables(comparison)
        write_report([directory])
        if rules.ship:
            _ship(comparison, plan, observer)
    return Comparison(directory)


class _Rows(Experiment):
    """The experiment of a comparison: a fixed list of jobs, of which one that fails stops no other."""

    def __init__(self, jobs: list[Job], observer: Observer) -> None:
        episodes = {job.name: job.resolved.config.stream.episodes for job in jobs}
        self._count = EpisodeCount(observer, "Comparing", episodes)
        super().__init__(replace(job, observer=self._count.observer_of(job.name)) for job in jobs)
        self._observer, self._ended, self._total = observer, 0, len(jobs)

    def on_complete(self, job: Job, report: Report) -> None:
        self._announce(job, job.resolved.components.scorecard.in_brief(report.metrics))

    def on_failure(self, job: Job, error: Exception) -> None:
        if isinstance(error, InputError):  # It is about what all runs share.
            raise error
        self._announce(job, "failed")
        self._observer.warn(f"{job.name}: {error}")

    def _announce(self, job: Job, result: str) -> None:
        self._ended += 1
        self._observer.note(f"[{self._ended}/{self._total}] {job.name}: {result}")
        self._count.reached(job.name)


def _jobs_left(plan: ComparisonPlan, directory: Path, observer: Observer) -> list[Job]:
    """Read the data, check every run against it, and return those that have yet to finish."""
    earlier = [Run(summary.parent) for summary in directory.glob(f"runs/*/*/{SUMMARY}")]
    if earlier:
        saved = shared_settings(read_yaml(directory / CONFIG_FILE, "config"))
        _refuse(directory, changed_settings(saved, plan.config))
    observer.stage("Reading the data")
    first = ResolvedConfig(plan.rows[0].config)
    assets = RunAssets(first, first.read_corpus())
    if not (directory / INDEX).is_file():  # One that has begun may be finished.
        check_enough_to_compare(first.config, assets.pools)
    keep = plan.config.compare.keep_models
    # Seed by seed, so that a comparison that is cut short has all of its rows.
    jobs = [
        Job(
            name=f"{row.label}, seed {seed}",
            resolved=ResolvedConfig(row.config.model_copy(update={"seed": seed})),
            assets=assets,
            directory=run_directory(directory, row.folder, seed),
            keeps_model=seed == plan.seeds[0] if keep == "first" else bool(keep),
        )
        for seed in plan.seeds
        for row in plan.rows
    ]
    for job in jobs:
        assets.add_run(job.resolved, is_new=not (job.directory / SUMMARY).exists())
    if completed := next((run for run in earlier if run.completed), None):
        _refuse(directory, changed_inputs(completed.facts.fingerprints, assets.input_fingerprints))
    assets.report(observer)
    finished = {job.name for job in jobs if _is_finished(job)}
    outdated = {job.name for job in jobs if job.name in finished and _lacks_logged_replies(job)}
    if outdated:
        observer.warn(
            f"Running {counted(len(outdated), 'finished run')} again, to compare with the log's own "
            "replies, which an earlier release did not record. The old ones are kept beside them."
        )
    finished -= outdated
    if finished:
        observer.note(f"{len(finished)} of {len(jobs)} runs are already finished.")
    return [job for job in jobs if job.name not in finished]


def _run(jobs: list[Job], most: int, plan: ComparisonPlan, directory: Path, observer: Observer) -> None:
    trains = any(trains_weights(job.resolved) for job in jobs)
    with closing(InProcess(plan.config.cluster, "compare", most, trains)) as executor:
        _write_index(plan, directory)
        for job in jobs:
            job.make_room()
        observer.stage(f"Running {len(executor.workers)} at a time")
        try:
            executor.run(_Rows(jobs, observer))
        except BaseException:
            write_tables(Comparison(directory))  # Of the runs that have finished.
            raise


def _ship(comparison: Comparison, plan: ComparisonPlan, observer: Observer) -> None:
    """Run the recommended row, if there is one, over the whole log, with the evidence on its model's card."""
    recommendation, folder = comparison.recommendation, comparison.path / SHIP
    if not (recommendation and recommendation.strategy):
        return
    row = next(row for row in plan.rows if row.label == recommendation.strategy)
    whole_log = row.config.stream.model_copy(update={"part": "all"})
    run_winner(
        complete(row.config.model_copy(update={"stream": whole_log}), may_be_unused=set()),
        folder,
        observer,
        work=f"Running {row.label} over the whole log, for the model to ship",
        if_it_fails="The comparison is saved, but the run over the whole log failed.",
    )
    write_model_card(Run(folder), advise(recommendation, comparison).reasons)
    _write_index(plan, comparison.path, shipped=row.label)
    write_report([comparison.path])


def _refuse(directory: Path, change: str) -> None:
    """Refuse any change of what all rows share, or new rows would replace another comparison's tables."""
    if change:
        raise InputError(f"{directory} holds another comparison: {change}. Give --out a new folder.")


def _write_index(plan: ComparisonPlan, directory: Path, shipped: str | None = None) -> None:
    write_config(directory, plan.config)
    rows = {row.label: row.folder for row in plan.rows}
    index = {"format": FORMAT, "rows": rows, "seeds": plan.seeds, "baseline": plan.baseline}
    write_json(directory / INDEX, index | {"budget": plan.config.compare.budget, "shipped": shipped})


def _is_finished(job: Job) -> bool:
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
