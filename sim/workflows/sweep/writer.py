"""Keeping a sweep's files, and the screen, up to date as its trials start, report and end."""

import time
from pathlib import Path
from shutil import rmtree

from cluster.folders import SHARDS
from sim.config.schema import WORKFLOW_SECTIONS
from sim.core.files import write_whole
from sim.results.directory import SUMMARY
from sim.results.migrations import read_versioned
from sim.results.objective import best
from sim.results.spreadsheet import as_csv
from sim.results.sweep_state import BEST_CONFIG, CHECKPOINT, TABLE, Report, SweepState, Trial, trial_directory
from sim.results.sweep_tables import conclusion, outcome, standings, trial_table
from sim.results.writer import as_yaml, write_json
from sim.runtime.observer import Observer
from sim.workflows.sweep.events import Events
from sim.workflows.sweep.plan import SweepPlan
from sim.workflows.sweep.publisher import Publisher


class SweepWriter:
    """The recorder of a sweep's trials, which keeps its state, tables and screen up to date."""

    def __init__(
        self, directory: Path, plan: SweepPlan, state: SweepState, publisher: Publisher, observer: Observer
    ) -> None:
        self.directory, self.plan, self.state = directory, plan, state
        self._publisher, self._observer = publisher, observer
        self._events: dict[int, Events] = {}

    def started(self, trial: Trial) -> None:
        """Record that a trial has started, or started again."""
        trial.status, trial.started = "running", time.time()
        if first_try := self._events.get(trial.number):
            first_try.close()
        self._events[trial.number] = Events(self.directory, trial, self.state)
        self.save()
        self._show_progress()

    def reported(self, trial: Trial, report: Report) -> None:
        """Record a trial's report."""
        # A resumed trial repeats what followed its checkpoint.
        trial.reports = [*(old for old in trial.reports if old.episode < report.episode), report]
        self._events[trial.number].catch_up()
        self.save()
        self._show_progress()

    def ended(self, trial: Trial, completed: bool) -> None:
        """Record that a trial has completed, or was stopped early."""
        trial.status = "completed" if completed else "stopped"
        figures = self.state.scorecard.in_brief(trial.reports[-1].metrics)
        self._close(trial, f"{outcome(trial, self.state)}; {figures}")

    def failed(self, trial: Trial, error: str) -> None:
        """Record that a trial has failed, and warn of it."""
        trial.status, trial.error = "failed", error
        self._close(trial, "failed")
        self._observer.warn(f"{trial.name}: {trial.error}")

    def set_aside(self) -> None:
        """Mark running trials as waiting, once Tune has stopped, so that a resumed sweep takes them up."""
        for events in self._events.values():
            events.close()
        self._events.clear()
        for trial in self.state.trials:
            if trial.status == "running":
                trial.status = "waiting"
                _mark_interrupted(trial_directory(self.directory, trial.number) / SUMMARY)
        self.save()

    def save(self) -> None:
        """Write the state, `trials.csv` and `best.yaml`, and refresh the screen and the report."""
        state = self.state
        state.write(self.directory)
        write_whole(self.directory / TABLE, as_csv(trial_table(state)).encode())
        if chosen := best(state):
            config = self.plan.config_at(chosen.settings, "test")
            settings = config.model_dump(mode="json", exclude=set(WORKFLOW_SECTIONS))
            text = f"# {conclusion(state)}\n" + as_yaml(settings)
            write_whole(self.directory / BEST_CONFIG, text.encode())
        self._observer.standings(*standings(state))
        self._publisher.refresh()

    def _show_progress(self) -> None:
        state = self.state
        begun = (trial.reports[-1].progress for trial in state.trials if trial.reports and not trial.is_over)
        self._observer.progress("Running trials", state.ended + sum(begun) / 100, state.planned)

    def _close(self, trial: Trial, text: str) -> None:
        trial.ended = time.time()
        if events := self._events.pop(trial.number, None):
            events.close()
        self.state.write(self.directory)
        folder = trial_directory(self.directory, trial.number)
        (folder / CHECKPOINT).unlink(missing_ok=True)
        for shards in folder.glob(f"*{SHARDS}"):
            rmtree(shards, ignore_errors=True)
        self.save()
        self._observer.note(f"[{self.state.ended}/{self.state.planned}] {trial.name}: {text}")


def _mark_interrupted(file: Path) -> None:
    """Correct a trial's summary, which is the copy from its last evaluation if Tune had to kill it."""
    if file.exists() and (summary := read_versioned(file))["status"] == "running":
        write_json(file, summary | {"status": "interrupted"})
