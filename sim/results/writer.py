"""Writing a run's directory as the run goes. docs/results.md describes the files."""

import csv
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from shutil import rmtree
from statistics import fmean
from typing import Any, Self

import numpy as np
import yaml

from cluster.folders import Folder
from sim.config.schema import Config
from sim.core.files import DRAFT, RESPONDER, flush, follow_umask, make_private, private, write_whole
from sim.metrics.scorecard import Metrics, Scorecard
from sim.results.advice.model_card import write_model_card
from sim.results.run import Run
from sim.results.storage.directory import (
    CONFIG_FILE,
    ERROR_LOG,
    GROWING,
    LATER_QUERIES,
    MODEL,
    REPORT,
    STRATEGY_STATE,
    SUMMARY,
)
from sim.results.storage.migrations import FORMAT
from sim.results.storage.summary import Latency, Status, Summary, Updates
from sim.version import VERSION

Row = Mapping[str, Any]

LIBRARIES = ("torch", "transformers", "deepspeed", "ray", "datasets")
PHASES = ("total", "startup", "serve", "update", "evaluate")
WRITTEN_LAST = ("held_out.jsonl", LATER_QUERIES, "margins.jsonl", "weight_shift.jsonl")


def as_yaml(settings: Mapping[str, Any]) -> str:
    """Return a config's settings as they are saved and shown."""
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def write_config(directory: Path, config: Config) -> None:
    write_whole(directory / CONFIG_FILE, as_yaml(config.model_dump(mode="json")).encode())


def write_json(path: Path, content: Any) -> None:
    write_whole(path, (json.dumps(content, indent=2) + "\n").encode())


@dataclass
class RunTotals:
    """The running totals that the summary is made from."""

    history: list[Metrics] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    restarts: int = 0


class RunWriter:
    """The writer of a run's directory. Leaving its `with` block records how the run ended."""

    def __init__(self, directory: Path, config: Config, card: Scorecard, facts: Row, started: float) -> None:
        """Make a writer. `facts` go into the summary, and the run's seconds count from `started`."""
        self.directory, self.started, self.config = directory, started, config
        self.card, self.totals, self.facts = card, RunTotals(), dict(facts)
        self.versions = {"evolvesim": VERSION} | {name: version(name) for name in LIBRARIES}
        self._is_ours = False
        """Whether this attempt owns the files.

        An earlier one's stay until this is sure to go on from them.
        """

    def __enter__(self) -> Self:
        if not (self.directory / SUMMARY).exists():
            self._take_charge()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.finish()
        elif self._is_ours:
            if isinstance(error, Exception):
                self.facts["error"] = str(error)
            with suppress(OSError):  # A full disk must not hide the first error.
                self._summarise("failed" if "error" in self.facts else "interrupted")

    def finish(self) -> None:
        """Mark the run as completed. After the `with` block, this adds the time since then to the total."""
        self._summarise("completed")
        write_model_card(Run(self.directory))

    def begin(self, facts: Mapping[str, Any]) -> None:
        """Record how the ranks compute, and how long the start-up took."""
        self.facts |= facts
        cluster = self.config.cluster.model_copy(update={"matmul": facts["matmul"]})
        self.config = self.config.model_copy(update={"cluster": cluster})  # So that it runs alike elsewhere.
        self._startup = self.totals.seconds["startup"] or time.time() - self.started

    def start_over(self) -> None:
        """Begin the run's tables anew."""
        totals = RunTotals(restarts=self.totals.restarts)
        totals.seconds["startup"] = self._startup
        self._rewind({}, totals)
        self._write_csv([["episode", *self.card.by_key]])

    def take_over(self, sizes: Mapping[str, int], totals: RunTotals) -> Run:
        """Go on from where an earlier attempt's tables had these `sizes`."""
        if not self.totals.history:  # It was another process's, so its time is not in ours.
            self.started -= totals.seconds["total"]
            totals.seconds["startup"] += self._startup
        totals.restarts = max(totals.restarts, self.totals.restarts)
        # An earlier release may have had fewer metrics.
        is_outdated = any(list(row) != list(self.card.by_key) for row in totals.history[:1])
        totals.history[:] = [{key: row.get(key) for key in self.card.by_key} for row in totals.history]
        self._rewind(sizes, totals)
        if is_outdated:
            rows = [[episode, *row.values()] for episode, row in enumerate(totals.history)]
            self._write_csv([["episode", *self.card.by_key], *rows], mode="w")
        return Run(self.directory)

    def add_queries(
        self, episode: int, rows: Sequence[Row], seconds: float, batches: Sequence[float]
    ) -> None:
        """Record an episode's queries. `batches` has, for each that the model ran on, its batch's seconds."""
        self.totals.seconds["serve"] += seconds
        self.add_rows("queries.jsonl", ({"episode": episode, **row} for row in rows))
        timed = (
            {"episode": episode, "queries": count, "seconds": took}
            for took, count in Counter(batches).items()
        )
        self.add_rows("serving.jsonl", timed)

    def add_update(self, row: Row) -> None:
        self.totals.seconds["update"] += row["seconds"]
        self.add_rows("updates.jsonl", [row])

    def add_metrics(self, episode: int, metrics: Metrics, seconds: float) -> None:
        """Record an episode's metrics, and bring the summary up to date."""
        self.totals.seconds["evaluate"] += seconds
        self.totals.history.append(metrics)
        self._write_csv([[episode, *(metrics[key] for key in self.card.by_key)]])
        self._summarise("running")

    def add_rows(self, name: str, rows: Iterable[Row]) -> None:
        """Append rows to one of the run's JSON Lines files."""
        with private(self.directory / name).open("a") as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows))

    def add_model(self, write: Callable[[Folder], None]) -> None:
        """Have `write` fill a draft folder, and then put the folders that it made in their places."""
        write(draft := Folder.empty(self.directory / (MODEL + DRAFT)))
        for folder in list(draft.path.iterdir()):
            follow_umask(*folder.glob("*.safetensors"))
            make_private(*folder.glob(RESPONDER.format("*")))  # A responder may hold users' corrections.
            rmtree(self.directory / folder.name, ignore_errors=True)  # An earlier attempt may have left one.
            folder.rename(self.directory / folder.name)
        draft.path.rmdir()

    def sizes_so_far(self) -> dict[str, int]:
        """Return the bytes in each table that grows, once they would outlive a power cut."""
        files = [file for name in GROWING if (file := self.directory / name).exists()]
        for file in files:
            flush(file)
        return {file.name: file.stat().st_size for file in files}

    def totals_so_far(self) -> RunTotals:
        """Return the totals, with the total time counted up to now."""
        self.totals.seconds["total"] = time.time() - self.started
        return self.totals

    def _take_charge(self) -> None:
        self._is_ours = True
        self._summarise("running")  # First, since it is what marks a folder as a run's.
        write_config(self.directory, self.config)

    def _rewind(self, sizes: Mapping[str, int], totals: RunTotals) -> None:
        self.totals = totals
        self._take_charge()
        for name in (*GROWING, *WRITTEN_LAST, STRATEGY_STATE, REPORT, ERROR_LOG):
            if name in sizes:
                os.truncate(self.directory / name, sizes[name])
            else:
                (self.directory / name).unlink(missing_ok=True)

    def _summarise(self, status: Status) -> None:
        history, seconds = self.totals.history, self.totals_so_far().seconds
        missing: Metrics = dict.fromkeys(self.card.by_key)
        later = {
            key: [value for row in history[1:] if (value := row[key]) is not None] for key in self.card.by_key
        }
        fields = {
            "format": FORMAT,
            "status": status,
            "initial": history[0] if history else missing,
            "mean": {key: fmean(values) if values else None for key, values in later.items()},
            "final": history[-1] if status == "completed" else missing,
            "seconds": {name: round(value, 3) for name, value in seconds.items()},
            **(_costs(Run(self.directory)) if status == "completed" else {}),
            "restarts": self.totals.restarts,
            **self.facts,
            "scorecard": self.card,
            "versions": self.versions,
        }
        write_json(self.directory / SUMMARY, Summary(**fields).model_dump(include=set(fields)))

    def _write_csv(self, rows: Iterable[Sequence[Any]], mode: str = "a") -> None:
        with (self.directory / "metrics.csv").open(mode, newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


def _costs(run: Run) -> dict[str, Any]:
    """Return a run's counts of updates and of judged queries, and its serving latency, for its summary."""
    updates = run.updates.reindex(columns=["version", "refused", "steps", "tokens"])
    serving = run.serving.reindex(columns=["seconds", "queries"])
    milliseconds = np.repeat(1000 * serving["seconds"], serving["queries"].astype(int))
    latency = Latency()
    if len(milliseconds):
        median, p95 = np.percentile(milliseconds, [50, 95]).round(2)
        latency = Latency(median=median, p95=p95)
    return {
        "updates": Updates(
            released=int(max(updates["version"], default=0)),
            refused=int(updates["refused"].sum()),
            steps=int(updates["steps"].sum()),
            tokens=int(updates["tokens"].sum()),
        ),
        "judged": int(run.queries.reindex(columns=["correct"])["correct"].notna().sum()),
        "latency_ms": latency,
    }
