"""`sweep.json`: every trial of a sweep so far. The search, the tables and resuming all start from it."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from sim.config.schema import SweepConfig
from sim.core.errors import InputError
from sim.core.files import write_whole
from sim.metrics.scorecard import Metrics, Scorecard
from sim.results.storage.migrations import FORMAT, current_sweep, read_versioned
from sim.results.storage.space import Point, Space

SWEEP_STATE = "sweep.json"
TABLE = "trials.csv"
BEST_CONFIG = "best.yaml"
BEST_RUN = "best"


def trial_name(number: int) -> str:
    return f"trial-{number:03}"


def trial_directory(sweep: Path, number: int) -> Path:
    return sweep / "trials" / trial_name(number)


class Report(BaseModel):
    """A trial's figures after an evaluation."""

    episode: int
    progress: float
    """The percentage of the stream's non-upstream queries that have been served."""
    metrics: Metrics
    initial: Metrics
    """f_0's metrics, on the same questions."""
    means: Metrics = {}
    """The mean so far of each metric that is compared by it, under its column's name."""
    compute_seconds: float = 0.0
    team: str = ""
    nodes: list[str] = []


def mean_report(reports: Sequence[Report]) -> Report:
    """Return the mean of the last reports of a trial's seeds, with the time that all of them took."""

    def mean(field: str) -> Metrics:
        rows = [getattr(report, field) for report in reports]
        values = {key: [row[key] for row in rows if row[key] is not None] for key in rows[0]}
        return {key: fmean(found) if found else None for key, found in values.items()}

    means = {field: mean(field) for field in ("metrics", "initial", "means")}
    seconds = sum(report.compute_seconds for report in reports)
    return reports[0].model_copy(update=means | {"compute_seconds": seconds})


class Trial(BaseModel):
    """A trial's settings, its status and its reports so far."""

    number: int
    settings: Point
    status: Literal["waiting", "running", "completed", "stopped", "failed"] = "waiting"
    reports: list[Report] = []
    """Those of its first seed. Once it has completed, the last is the mean over its seeds."""
    seed_reports: dict[int, Report] = {}
    """While it is unfinished, the last report of each seed that has completed, counted from 0."""
    error: str = ""
    started: float | None = None
    ended: float | None = None

    @property
    def name(self) -> str:
        return trial_name(self.number)

    @property
    def is_over(self) -> bool:
        return self.status not in ("waiting", "running")


class SweepState(BaseModel):
    """The content of `sweep.json`: a sweep's space, its rules and its trials."""

    format: int = FORMAT
    task: str = "qa"
    scorecard: Scorecard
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
            return cls.model_validate(current_sweep(read_versioned(directory / SWEEP_STATE)))
        except ValidationError as error:
            raise InputError(f"Cannot read {directory / SWEEP_STATE}: {error}") from error

    def write(self, directory: Path) -> None:
        write_whole(directory / SWEEP_STATE, self.model_dump_json(indent=1).encode())

    def count(self, *statuses: str) -> int:
        """Return how many trials have one of these statuses."""
        return sum(trial.status in statuses for trial in self.trials)

    @property
    def ended(self) -> int:
        """The number of trials that are over."""
        return sum(trial.is_over for trial in self.trials)
