"""TensorBoard's events: each trial's curves, and its values beside its last metrics."""

import math
import shutil
from pathlib import Path

from tensorboardX import SummaryWriter
from tensorboardX.summary import hparams

from sim.results.objective import judge
from sim.results.run import Run
from sim.results.sweep_state import SweepState, Trial, trial_directory
from sim.results.sweep_tables import as_cell


class Events:
    """The TensorBoard events of one trial. A trial that is resumed has its curves written anew."""

    def __init__(self, sweep: Path, trial: Trial, state: SweepState) -> None:
        self._trial, self._state, self._run = trial, state, trial_directory(sweep, trial.number)
        self._keys = list(state.scorecard.by_key)
        folder = sweep / "tensorboard" / trial.name
        shutil.rmtree(folder, ignore_errors=True)
        self._writer, self._written = SummaryWriter(str(folder), flush_secs=2), -1
        values = {key: as_cell(value) for key, value in trial.settings.items()}
        experiment, session, _ = hparams(values, dict.fromkeys(["score", *self._keys], 0))
        for summary in (experiment, session):
            self._writer.file_writer.add_summary(summary)

    def catch_up(self) -> None:
        """Write the metrics and scores that are new since the last call."""
        for row in Run(self._run).metrics.query(f"episode > {self._written}").to_dict("records"):
            for key in self._keys:
                if not math.isnan(row[key]):
                    self._writer.add_scalar(key, row[key], row["episode"])
        for report in self._trial.reports:
            if report.episode > self._written:
                self._writer.add_scalar("score", judge(report, self._state).score, report.episode)
        self._written = self._trial.reports[-1].episode

    def close(self) -> None:
        self._writer.close()
