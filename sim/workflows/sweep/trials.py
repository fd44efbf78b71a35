"""A sweep as an experiment: its trials' jobs, its records, and then one run on the test sets."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ray.tune import Callback

from sim.config.data import GENERATED
from sim.config.schema import TRAINED_WEIGHTS, WORKFLOW_SECTIONS
from sim.core.errors import InputError, RunError
from sim.core.files import write_whole
from sim.core.hashing import digest
from sim.resolve.resolved import ResolvedConfig
from sim.results.advice.export import as_csv
from sim.results.advice.steps import SYNTHETIC
from sim.results.advice.sweep_tables import outcome, standings, trial_table
from sim.results.advice.writer import conclusion
from sim.results.decision.on_trials import best
from sim.results.storage.changes import changed_inputs
from sim.results.storage.directory import SUMMARY, drop_checkpoints
from sim.results.storage.migrations import read_versioned
from sim.results.storage.sweep_state import (
    BEST_CONFIG,
    BEST_RUN,
    TABLE,
    Report,
    SweepState,
    Trial,
    mean_report,
    trial_directory,
)
from sim.results.writer import as_yaml, write_config, write_json
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import EpisodeCount, Observer
from sim.runtime.session import on_cluster
from sim.workflows.experiment.base import Experiment, Job
from sim.workflows.experiment.in_process import InProcess
from sim.workflows.experiment.on_tune import OnTune
from sim.workflows.simulate import run_winner
from sim.workflows.sweep.outputs import Curves, Publisher, UriMirror
from sim.workflows.sweep.plan import SweepPlan
from sim.workflows.sweep.search import EarlyStopping, candidates


def run_trials(
    directory: Path,
    plan: SweepPlan,
    state: SweepState,
    mirror: UriMirror | None,
    trackers: Sequence[Callback],
    observer: Observer,
) -> None:
    """Compute what the trials share, run those that are left on Ray Tune, and test the best."""
    observer.stage("Reading the data")
    inputs = SharedInputs(plan, directory, is_new=not state.trials)
    inputs.assets.report(observer)
    inputs.assets.refuse_guessing_judge()
    inputs.check(state, directory)
    if state.ended:
        observer.note(f"{state.ended} of {state.planned} trials are already over.")
    config, left = plan.config, state.planned - state.ended
    on_ray = config.cluster.model_copy(update={"local": False})  # Tune needs it.
    with on_cluster(observer, on_ray, max(left, 1)):
        executor = OnTune(config.cluster, left)
        write_config(directory, config)
        state.write(directory)
        with closing(Publisher(directory, mirror, observer)) as publisher:
            trials = Trials(directory, plan, state, inputs, publisher, observer)
            trials.save()
            if left:
                inputs.prepare(observer)
                observer.note(f"Running {executor.at_once} at a time.")
                with closing(trials):
                    executor.run(trials, directory.name, config.checkpoint.restarts, trackers)
            trials.test_the_best()
            observer.stage("Writing the report")


class SharedInputs:
    """The `RunAssets` of a sweep's trials, which are one and the same unless the model or the data varies."""

    def __init__(self, plan: SweepPlan, directory: Path, is_new: bool) -> None:
        self._directory, self._is_new = directory, is_new
        self._strategies = [ResolvedConfig(plan.config_at(point)) for point in plan.strategies]
        self._by_inputs: dict[str, RunAssets] = {}
        self.assets = self.assets_of(self._strategies[0])
        for resolved in self._strategies[1:]:
            self.assets.add_run(resolved, is_new)

    def assets_of(self, resolved: ResolvedConfig) -> RunAssets:
        """Return the assets of a trial, or raise `InputError` if it cannot run on them."""
        config = resolved.config
        model = config.model.model_dump(exclude=set(TRAINED_WEIGHTS))
        key = digest(model, config.data, config.stream.log, config.stream.feedback, config.plugin_sections)
        if key not in self._by_inputs:
            self._by_inputs[key] = RunAssets(resolved, resolved.read_corpus())
            self._by_inputs[key].keep_requests_in(self._directory)
        self._by_inputs[key].add_run(resolved, self._is_new)
        return self._by_inputs[key]

    def check(self, state: SweepState, directory: Path) -> None:
        """Refuse data that no trial could win on, or that earlier trials did not have, and record it."""
        card, pools = state.scorecard, self.assets.pools
        empty = {name for name, samples in pools.held_out.items() if not samples}
        # A rate of mistakes such as `far` starts near 0, and only keeps the other metrics honest.
        rising = [metric for metric in card.learning if not (metric.lower_is_better and metric.is_percentage)]
        rising = rising or card.learning
        if state.rules.min_gain and all(metric.test_set in empty for metric in rising):
            keys = " or ".join(metric.key for metric in rising) or 'a metric with role = "learning"'
            raise InputError(
                f"The validation pool has no samples for {keys}, so no trial could show that it learned. "
                "Add the data for one, such as data.ood, or set sweep.objective=weighted sweep.min_gain=0."
            )
        if card.kept.test_set in empty:
            raise InputError(
                "The validation pool has no upstream questions, so no trial could show forgetting."
            )
        by_strategy = [self.assets.fingerprints(resolved) for resolved in self._strategies]
        code = {key: [hashes[key] for hashes in by_strategy] for key in ("code", "imports")}
        fingerprints = by_strategy[0] | code
        if state.trials and (change := changed_inputs(state.fingerprints, fingerprints)):
            raise InputError(f"Cannot resume {directory}: {change}.")
        state.fingerprints = fingerprints
        is_synthetic = any(source.startswith(GENERATED) for source in pools.fitting)
        state.warnings = [SYNTHETIC, *self.assets.warnings] if is_synthetic else list(self.assets.warnings)

    def prepare(self, observer: Observer) -> None:
        """Start a run of each strategy, which leaves in `assets` what the trials would each compute."""
        config, work = self._strategies[0].config, "Computing what the trials share"
        frozen = ResolvedConfig(config.model_copy(update={"strategy": "frozen"}))
        observer.progress(work, 0, 0)
        quiet = EpisodeCount(observer, work, {work: 0}).observer_of(work)
        with (
            closing(
                InProcess(
                    config.cluster, "sweep-start", trains=any(run.trains_weights for run in self._strategies)
                )
            ) as executor,
            TemporaryDirectory(prefix="evolvesim-") as scratch,
        ):
            first, *others = (
                Job("start", resolved, self.assets, Path(scratch, str(index)), quiet)
                for index, resolved in enumerate([frozen, *self._strategies])
            )
            executor.run(_Starts([first]))
            with suppress(RunError):  # A strategy's fault is for its own trials to report.
                executor.run(_Starts(others))


class _Starts(Experiment):
    """Jobs that end before their first episode."""

    def should_stop(self, job: Job, report: Report) -> bool:
        return True


class Trials(Experiment):
    """The experiment of a sweep, which keeps `sweep.json`, the tables and the screen up to date.

    A trial is a job for each of `sweep.seeds`. The first is the one that reports and may be stopped, and
    the others follow once it has completed.
    """

    def __init__(
        self,
        directory: Path,
        plan: SweepPlan,
        state: SweepState,
        inputs: SharedInputs,
        publisher: Publisher,
        observer: Observer,
    ) -> None:
        super().__init__()
        self._directory, self._plan, self._state = directory, plan, state
        self._inputs, self._publisher, self._observer = inputs, publisher, observer
        self._seed = plan.config.seed
        self._stopping = EarlyStopping(state)
        self._proposed: dict[str, tuple[Trial, int]] = {}
        """For each job's name: its trial, and which of that trial's seeds it is, from 0."""
        self._curves: dict[int, Curves] = {}

    def propose(self) -> Job | None:
        """Return a job of an unfinished trial, or else that of a new one."""
        while found := self._unproposed() or self._new_trial():
            trial, index = found
            try:
                return self._job(trial, index)
            except InputError as error:
                self._fail(trial, error)
        return None

    def should_stop(self, job: Job, report: Report) -> bool:
        trial, index = self._proposed[job.name]
        return trial.is_over or (index == 0 and self._stopping.should_stop(trial, report))

    def on_start(self, job: Job) -> None:
        trial, index = self._proposed[job.name]
        if trial.status == "waiting":
            trial.status, trial.started = "running", time.time()
        if index == 0 and trial.number not in self._curves:
            self._curves[trial.number] = Curves(self._directory, trial, self._state)
        self.save()

    def on_report(self, job: Job, report: Report) -> None:
        trial, index = self._proposed[job.name]
        if index == 0 and report.episode > 0:
            trial.reports = [
                *(earlier for earlier in trial.reports if earlier.episode < report.episode),
                report,
            ]
            self._curves[trial.number].catch_up()
            self.save()

    def on_complete(self, job: Job, report: Report) -> None:
        trial, index = self._proposed[job.name]
        if trial.is_over:
            return
        trial.seed_reports[index] = report
        if len(trial.seed_reports) < self._state.rules.seeds:
            self.save()
            return
        trial.reports[-1] = mean_report([trial.seed_reports[index] for index in sorted(trial.seed_reports)])
        trial.status = "completed"
        self._end(trial)

    def on_stop(self, job: Job) -> None:
        trial, _ = self._proposed[job.name]
        if not trial.is_over:
            trial.status = "stopped"
            self._end(trial)
        drop_checkpoints(job.directory)

    def on_failure(self, job: Job, error: Exception) -> None:
        trial, _ = self._proposed[job.name]
        if not trial.is_over:  # Another of its seeds may have failed first.
            self._fail(trial, error)
        drop_checkpoints(job.directory)

    def close(self) -> None:
        """Mark the trials that were cut short as waiting, so that a resumed sweep takes them up."""
        for curves in self._curves.values():
            curves.close()
        for trial in self._state.trials:
            if trial.status == "running":
                trial.status = "waiting"
                _mark_interrupted(trial_directory(self._directory, trial.number))
        self.save()

    def test_the_best(self) -> None:
        """Run the best trial's config on the test sets, unless that has been done."""
        state, chosen = self._state, best(self._state)
        if chosen is None or not state.rules.test or state.tested == chosen.number:
            return
        state.tested = None
        self.save()
        run_winner(
            self._plan.config_at(chosen.settings, "test"),
            self._directory / BEST_RUN,
            self._observer,
            work=f"Running {chosen.name}'s config on the test stream and test sets",
            if_it_fails=f"The trials are saved, but the test of {chosen.name} failed.",
        )
        state.tested = chosen.number
        self.save()

    def save(self) -> None:
        """Write the state, `trials.csv` and `best.yaml`, and refresh the screen and the report."""
        state = self._state
        state.write(self._directory)
        write_whole(self._directory / TABLE, as_csv(trial_table(state)).encode())
        if chosen := best(state):
            config = self._plan.config_at(chosen.settings, "test")
            settings = config.model_dump(mode="json", exclude=set(WORKFLOW_SECTIONS))
            text = f"# {conclusion(state)}\n" + as_yaml(settings)
            write_whole(self._directory / BEST_CONFIG, text.encode())
        self._observer.standings(*standings(state))
        if state.count("running"):
            under_way = [trial.reports[-1] for trial in state.trials if trial.reports and not trial.is_over]
            done = state.ended + sum(report.progress for report in under_way) / 100
            self._observer.progress("Running trials", done, state.planned)
        self._publisher.refresh()

    def _unproposed(self) -> tuple[Trial, int] | None:
        for trial in self._state.trials:
            seeds = self._state.rules.seeds if trial.seed_reports else 1
            for index in range(0 if trial.is_over else seeds):
                if index not in trial.seed_reports and _job_name(trial, index) not in self._proposed:
                    return trial, index
        return None

    def _new_trial(self) -> tuple[Trial, int] | None:
        state = self._state
        if len(state.trials) < state.planned:
            tried = [trial.settings for trial in state.trials]
            for point in candidates(state, self._seed):
                if point not in tried and (settings := self._plan.in_use(point)) not in tried:
                    state.trials.append(Trial(number=len(tried) + 1, settings=settings))
                    return state.trials[-1], 0
        state.planned = len(state.trials)  # A small space may hold fewer points than were asked for.
        return None

    def _job(self, trial: Trial, index: int) -> Job:
        name = _job_name(trial, index)
        self._proposed[name] = trial, index
        config = self._plan.config_at(trial.settings)
        resolved = ResolvedConfig(config.model_copy(update={"seed": config.seed + index}))
        folder = trial_directory(self._directory, trial.number)
        return Job(
            name=name,
            resolved=resolved,
            assets=self._inputs.assets_of(resolved),
            directory=folder / f"seed-{resolved.config.seed}" if index else folder,
            checkpoint_minutes=self._state.rules.checkpoint_minutes,
            searched=trial.settings,
        )

    def _fail(self, trial: Trial, error: Exception) -> None:
        trial.status, trial.error = "failed", str(error)
        self._end(trial)
        self._observer.warn(f"{trial.name}: {error}")

    def _end(self, trial: Trial) -> None:
        state = self._state
        trial.ended, trial.seed_reports = time.time(), {}
        if curves := self._curves.pop(trial.number, None):
            curves.close()
        self.save()
        result = "failed"
        if trial.status != "failed":
            result = f"{outcome(trial, state)}; {state.scorecard.in_brief(trial.reports[-1].metrics)}"
        self._observer.note(f"[{state.ended}/{state.planned}] {trial.name}: {result}")


def _job_name(trial: Trial, index: int) -> str:
    return f"{trial.name}-repeat-{index}" if index else trial.name


def _mark_interrupted(folder: Path) -> None:
    """Correct a trial's summaries, which still say `running` if Tune had to kill it."""
    for file in folder.rglob(SUMMARY):
        summary = read_versioned(file)
        if summary["status"] == "running":
            write_json(file, summary | {"status": "interrupted"})
