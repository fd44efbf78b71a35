"""The content of a run's `summary.json`, typed. docs/results.md describes each field."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from sim.metrics.scorecard import Metrics, Scorecard
from sim.scorers.agreement import Agreement

Status = Literal["running", "completed", "interrupted", "failed"]


class Seconds(BaseModel):
    """The time that a run spent in each phase."""

    total: float = 0.0
    startup: float = 0.0
    serve: float = 0.0
    update: float = 0.0
    evaluate: float = 0.0


class Updates(BaseModel):
    """How many updates were released and refused, and the work of all of them."""

    released: int = 0
    refused: int = 0
    steps: int = 0
    tokens: int = 0


class Latency(BaseModel):
    """The milliseconds that a query's batch took, or None if nothing was served."""

    median: float | None = None
    p95: float | None = None


class Summary(BaseModel, extra="allow"):
    """What a run was and how it went. A field keeps its default until the run is far enough to know it."""

    format: int
    status: Status
    error: str | None = None
    restarts: int = 0

    # Results
    scorecard: Scorecard
    initial: Metrics = Field(default_factory=dict)
    mean: Metrics = Field(default_factory=dict)
    final: Metrics = Field(default_factory=dict)
    counts: dict[str, int] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)

    judge: Agreement | None = None
    """How well the scorer agrees with the log's users, if it is a judge that needs no reference."""

    # Costs
    seconds: Seconds = Field(default_factory=Seconds)
    updates: Updates = Field(default_factory=Updates)
    latency_ms: Latency = Field(default_factory=Latency)

    # What ran
    task: str = "qa"
    task_lineage: list[str] = Field(default_factory=list)
    """The name of the task, and of each task that it extends."""
    parts: list[str] = Field(default_factory=list)
    learns: bool = True
    """Whether its strategy ever changes the model."""
    updates_once: bool = False
    """Whether its strategy gets the whole stream at once, and so is a bound for the others."""
    starts_over: bool = False
    """Whether each of its versions is fitted anew on all feedback so far."""
    earlier_strategies: str | None = None
    triggers: list[str] = Field(default_factory=list)
    seed: int = 0
    prompt: list[str] = Field(default_factory=list)
    versions: dict[str, str] = Field(default_factory=dict)

    # On what
    fingerprints: dict[str, Any] = Field(default_factory=dict)
    commits: dict[str, str | None] = Field(default_factory=dict)
    cached_base_model: str | None = None
    calibration: str | None = None
    fitting: dict[str, Any] = Field(default_factory=dict)
    logged_replies: int | None = None
    """How many served queries had a logged reply, or None if the run did not record its log's replies."""

    # Where
    world_size: int = 0
    zero_stage: int | None = None
    device: str = "cpu"
    precision: str = "fp32"
    nodes: list[str] = Field(default_factory=list)
