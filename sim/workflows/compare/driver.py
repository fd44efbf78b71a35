"""A comparison, from its plan to its directory."""

import time
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from sim.report.page import write_report
from sim.resolve.load import complete
from sim.results.advice.export import write_tables
from sim.results.advice.model_card import write_model_card
from sim.results.advice.writer import advise
from sim.results.comparison import INDEX, SHIP, Comparison
from sim.results.run import Run
from sim.results.storage.directory import alone_in, is_blank, new_directory
from sim.results.storage.migrations import FORMAT
from sim.results.writer import write_config, write_json
from sim.runtime.observer import Observer
from sim.runtime.session import on_cluster, without_needless_ray
from sim.workflows.compare.experiments import FixedRows, TimedRows
from sim.workflows.compare.jobs import Jobs
from sim.workflows.compare.plan import ComparisonPlan, Row
from sim.workflows.experiment.in_process import InProcess
from sim.workflows.simulate import run_winner


def run_comparison(
    plan: ComparisonPlan, out: str | Path | None, observer: Observer, started: float | None = None
) -> Comparison:
    """Run what is left of a comparison, write its tables and report, and return it.

    After Ctrl-C, those are of the runs that have finished.

    Args:
        plan: Its rows and seeds.
        out: Its folder, which may hold an earlier attempt, or None for a new one under `runs/`.
        observer: Receives its progress.
        started: The Unix time from which `compare.minutes` counts, or None for now.
    """
    started = started or time.time()
    earlier = Path(out).expanduser().absolute() if out is not None else None
    if earlier and not ((earlier / INDEX).is_file() or is_blank(earlier)):
        earlier = None
    rules = plan.config.compare
    with (
        nullcontext(earlier) if earlier else new_directory(out, "compare") as directory,
        alone_in(directory),
        observer.working_in(directory, plan.config.cluster.local),
        ExitStack() as connection,  # The model to ship is made on the same Ray.
    ):
        jobs = Jobs(plan, directory, observer)
        plan, left = jobs.plan, jobs.left()
        if left or rules.minutes:
            rows = (
                TimedRows(jobs, left, observer, started) if rules.minutes else FixedRows(jobs, left, observer)
            )
            _run(rows, directory, observer, connection)
            plan = rows.plan
        observer.stage("Writing the tables and the report")
        _write_index(plan, directory)
        comparison = Comparison(directory)
        write_tables(comparison)
        try:
            if rules.ship:
                _ship(comparison, plan, observer)
        finally:
            write_report([directory])
    return Comparison(directory)


def _run(rows: FixedRows, directory: Path, observer: Observer, connection: ExitStack) -> None:
    plan, rules = rows.plan, rows.plan.config.compare
    runs = len(plan.rows) * len(plan.seeds) if rules.minutes else len(rows.waiting)
    most = min(runs, rules.at_once or runs)
    trains = any(job.resolved.trains_weights for job in rows.waiting)
    cluster = plan.config.cluster
    if most == 1 and all(map(_needs_one_process, plan.rows)):
        cluster = without_needless_ray(cluster)
    connection.enter_context(on_cluster(observer, cluster, most))
    with closing(InProcess(cluster, "compare", most, trains)) as executor:
        _write_index(plan, directory)
        for job in rows.waiting:
            job.make_room()
        observer.stage(f"Running {len(executor.workers)} at a time")
        try:
            executor.run(rows)
        except BaseException as error:
            _write_index(rows.plan, directory)
            comparison = Comparison(directory)
            write_tables(comparison)
            if isinstance(error, KeyboardInterrupt | SystemExit) and comparison.decision:
                write_report([directory])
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
        cluster=without_needless_ray(row.config.cluster) if _needs_one_process(row) else None,
    )
    write_model_card(Run(folder), advise(recommendation, comparison).reasons)
    _write_index(plan, comparison.path, shipped=row.label)


def _needs_one_process(row: Row) -> bool:
    return row.config.cluster.workers == 1 or not row.trains_weights


def _write_index(plan: ComparisonPlan, directory: Path, shipped: str | None = None) -> None:
    write_config(directory, plan.config)
    rows = {row.label: row.folder for row in plan.rows}
    index = {"format": FORMAT, "rows": rows, "seeds": plan.seeds, "baseline": plan.baseline}
    write_json(directory / INDEX, index | {"budget": plan.config.compare.budget, "shipped": shipped})
