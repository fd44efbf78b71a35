"""`sweep.json`: every trial of a sweep so far. The search, the tables and resuming all start from it."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from sim.config.schema import SweepConfig, TaskName
from sim.errors import InputError
from sim.metrics import SCORECARDS, Metrics, Scorecard
from sim.results.directory import write_whole
from sim.results.run import FORMAT, read_versioned
from sim.tuning.space import Point, Space

LEDGER = "sweep.json"
TABLE = "trials.csv"
BEST_CONFIG = "best.yaml"
BEST_RUN = "best"
CHECKPOINT = "checkpoint.safetensors"


def trial_name(number: int) -> str:
    return f"trial-{number:03}"


def trial_directory(sweep: Path, number: int) -> Path:
    return sweep / "trials" / trial_name(number)


class Report(BaseModel):
    """What a trial tells after an evaluation."""

    episode: int
    progress: float
    """The percentage of the stream's non-upstream queries that have been served."""
    metrics: Metrics
    initial: Metrics
    """f_0's metrics, on the same questions."""
    efr_mean: float | None = None
    compute_seconds: float = 0.0
    team: str = ""
    nodes: list[str] = []


class Trial(BaseModel):
    number: int
    settings: Point
    status: Literal["waiting", "running", "completed", "stopped", "failed"] = "waiting"
    reports: list[Report] = []
    error: str = ""
    started: float | None = None
    ended: float | None = None

    @model_validator(mode="after")
    def _fail_if_diverged(self) -> Self:
        """Mark a trial that ended without a number for one of f_0's metrics, as a saved one may have."""
        if self.status in ("completed", "stopped") and self.reports:
            last = self.reports[-1]
            values = [last.metrics.get(key) for key, initial in last.initial.items() if initial is not None]
            if any(value is None or not math.isfinite(value) for value in values):
                self.status, self.error = "failed", "Training diverged: its metrics are not finite."
        return self

    @property
    def name(self) -> str:
        return trial_name(self.number)

    @property
    def is_over(self) -> bool:
        return self.status not in ("waiting", "running")


class Ledger(BaseModel):
    format: int = FORMAT
    task: TaskName = "qa"
    space: Space
    rules: SweepConfig
    planned: int
    fingerprints: dict[str, Any] = {}
    warnings: list[str] = []
    trials: list[Trial] = []
    tested: int | None = None
    """The trial whose config has been run on the test sets."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        try:
            return cls.model_validate(read_versioned(directory / LEDGER))
        except ValidationError as error:
            raise InputError(f"Cannot read {directory / LEDGER}: {error}") from error

    def write(self, directory: Path) -> None:
        write_whole(directory / LEDGER, self.model_dump_json(indent=1).encode())

    def count(self, *statuses: str) -> int:
        return sum(trial.status in statuses for trial in self.trials)

    @property
    def card(self) -> Scorecard:
        return SCORECARDS[self.task]

    @property
    def ended(self) -> int:
        return sum(trial.is_over for trial in self.trials)
