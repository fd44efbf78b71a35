"""Keeping a sweep's files, and the screen, up to date as its trials start, report and end."""

import time
from pathlib import Path

import yaml

from sim.config.schema import COMMAND_SECTIONS
from sim.results.directory import SUMMARY, write_whole
from sim.results.run import read_versioned
from sim.results.spreadsheet import as_csv
from sim.results.writer import write_json
from sim.simulation.observer import Observer
from sim.tuning.events import Events
from sim.tuning.ledger import BEST_CONFIG, CHECKPOINT, TABLE, Ledger, Report, Trial, trial_directory
from sim.tuning.objective import best
from sim.tuning.plan import SweepPlan
from sim.tuning.publisher import Publisher
from sim.tuning.tables import conclusion, outcome, standings, trial_table


class Records:
    def __init__(
        self, directory: Path, plan: SweepPlan, ledger: Ledger, publisher: Publisher, observer: Observer
    ) -> None:
        self.directory, self.plan, self.ledger = directory, plan, ledger
        self._publisher, self._observer = publisher, observer
        self._events: dict[int, Events] = {}

    def started(self, trial: Trial) -> None:
        trial.status, trial.started = "running", time.time()
        if first_try := self._events.get(trial.number):
            first_try.close()
        self._events[trial.number] = Events(self.directory, trial, self.ledger)
        self.save()

    def reported(self, trial: Trial, report: Report) -> None:
        # A resumed trial repeats what followed its checkpoint.
        trial.reports = [*(old for old in trial.reports if old.episode < report.episode), report]
        self._events[trial.number].catch_up()
        self.save()

    def ended(self, trial: Trial, completed: bool) -> None:
        trial.status = "completed" if completed else "stopped"
        figures = self.ledger.card.in_brief(trial.reports[-1].metrics)
        self._close(trial, f"{outcome(trial, self.ledger)}; {figures}")

    def failed(self, trial: Trial, error: str) -> None:
        trial.status, trial.error = "failed", error
        self._close(trial, "failed")
        self._observer.warn(f"{trial.name}: {trial.error}")

    def set_aside(self) -> None:
        """No trial is running any more."""
        for events in self._events.values():
            events.close()
        self._events.clear()
        for trial in self.ledger.trials:
            if trial.status == "running":
                trial.status = "waiting"
                _mark_interrupted(trial_directory(self.directory, trial.number) / SUMMARY)
        self.save()

    def save(self) -> None:
        ledger = self.ledger
        ledger.write(self.directory)
        write_whole(self.directory / TABLE, as_csv(trial_table(ledger)).encode())
        if chosen := best(ledger):
            config = self.plan.config_at(chosen.settings, "test")
            settings = config.model_dump(mode="json", exclude=set(COMMAND_SECTIONS))
            text = f"# {conclusion(ledger)}\n" + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
            write_whole(self.directory / BEST_CONFIG, text.encode())
        self._observer.standings(*standings(ledger))
        self._publisher.refresh()

    def _close(self, trial: Trial, text: str) -> None:
        trial.ended = time.time()
        if events := self._events.pop(trial.number, None):
            events.close()
        self.ledger.write(self.directory)
        (trial_directory(self.directory, trial.number) / CHECKPOINT).unlink(missing_ok=True)
        self.save()
        self._observer.progress(self.ledger.ended, self.ledger.planned, f"{trial.name}: {text}")


def _mark_interrupted(file: Path) -> None:
    """Correct a trial's summary, which is the copy from its last evaluation if Tune had to kill it."""
    if file.exists() and (summary := read_versioned(file))["status"] == "running":
        write_json(file, summary | {"status": "interrupted"})
