"""A saved sweep, read back."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from sim.results.advice import on_logged
from sim.results.advice.sweep_tables import trial_table
from sim.results.advice.writer import conclusion
from sim.results.decision.on_trials import OnTrial, best, decide_on_trials
from sim.results.decision.rule import Decision, decide
from sim.results.evidence.logged import AgainstLogged
from sim.results.run import Run
from sim.results.storage.directory import SUMMARY, Saved
from sim.results.storage.sweep_state import BEST_CONFIG, BEST_RUN, SWEEP_STATE, SweepState, trial_directory


class Sweep(Saved):
    """The saved trials of a search for settings, and the best of them.

    Args:
        path: The directory that `evolvesim sweep` wrote.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, SWEEP_STATE, "sweep's directory")
        self._state = SweepState.read(self.path)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each trial, with its values and its metrics on validation data."""
        return trial_table(self._state)

    @property
    def best(self) -> Path | None:
        """The config of the best trial or, as `conclusion` then says, of the nearest."""
        return self.path / BEST_CONFIG if best(self._state) else None

    @cached_property
    def test(self) -> Run | None:
        """The run of that config on the test sets."""
        trial = best(self._state)
        return Run(self.path / BEST_RUN) if trial and trial.number == self._state.tested else None

    @cached_property
    def runs(self) -> dict[str, Run]:
        """The run of each trial that has reported."""
        folders = (trial_directory(self.path, trial.number) for trial in self._state.trials)
        return {folder.name: Run(folder) for folder in folders if (folder / SUMMARY).is_file()}

    @cached_property
    def decision(self) -> Decision[OnTrial] | None:
        """Whether to update with the best trial, which must also beat a log's own replies.

        It is None until a trial has completed.
        """
        decision = decide_on_trials(self._state)
        if decision is None:
            return None
        run = self.test or self.runs.get(decision.row.label)
        if not (run and run.completed):
            return decision
        # The logged replies only test the choice, so the other trials get no second turn.
        logged = AgainstLogged.of([run])
        tested = replace(decision.row, runs=[run], logged=logged, is_on_log=logged is not None)
        checked = decide([tested], decision.budget)
        candidates = [tested if row is decision.row else row for row in decision.candidates]
        return replace(checked, candidates=candidates)

    @cached_property
    def conclusion(self) -> str:
        """Which trial is the best, or only the nearest, in words."""
        sentences = [conclusion(self._state)]
        if self.decision:
            row = self.decision.row
            sentences += on_logged.unrecorded(row.runs)
            if row.logged:
                where = "In its test" if self.test else "On validation data"
                sentences.append(on_logged.verdict(f"{where}, {row.label}", row.logged))
        return " ".join(sentences)
