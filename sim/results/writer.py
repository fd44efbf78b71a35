"""Writing a run's directory as the run goes. docs/results.md describes the files."""

import csv
import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import yaml

from cluster.shipping import Files, pack, unpack
from sim.actors.messages import Answers, Release
from sim.actors.simulator import Outcome
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.metrics import SCORECARDS, Metrics
from sim.results.costs import costs
from sim.results.directory import CLAIM, ERROR_LOG, REPORT, SUMMARY, write_whole
from sim.results.run import FORMAT, Run
from sim.version import VERSION

LIBRARIES = ("torch", "transformers", "deepspeed", "ray", "datasets")
PHASES = ("total", "startup", "serve", "update", "evaluate")
GROWING = ("metrics.csv", "queries.jsonl", "serving.jsonl", "updates.jsonl")


def as_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def write_config(directory: Path, config: Config) -> None:
    write_whole(directory / CLAIM, as_yaml(config).encode())


def write_json(path: Path, content: Any) -> None:
    write_whole(path, (json.dumps(content, indent=2) + "\n").encode())


@dataclass
class Tally:
    """What the summary is made from."""

    history: list[Metrics] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    restarts: int = 0


class RunWriter:
    """Leaving its `with` block records how the run ended."""

    def __init__(self, directory: Path, recipe: Recipe, started: float) -> None:
        self.directory, self.started, self.config = directory, started, recipe.config
        self.card, self.tally = SCORECARDS[self.config.task], Tally()
        self.facts: dict[str, Any] = {
            "task": self.config.task,
            "strategy": self.config.strategy,
            "parts": list(recipe.parts),
            "triggers": list(recipe.triggers),
            "seed": self.config.seed,
        }
        self.versions = {"evolvesim": VERSION} | {name: version(name) for name in LIBRARIES}
        self._is_ours = False
        """An earlier attempt's files stay as they are, until it is sure that this one can go on from them."""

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
        """After the `with` block, it counts the time since then into the total."""
        self._summarise("completed")

    def begin(self, facts: Mapping[str, Any]) -> None:
        self.facts |= facts
        cluster = self.config.cluster.model_copy(update={"matmul": facts["matmul"]})
        self.config = self.config.model_copy(update={"cluster": cluster})  # So that it runs alike elsewhere.
        self._startup = self.tally.seconds["startup"] or time.time() - self.started

    def start_over(self) -> None:
        tally = Tally(restarts=self.tally.restarts)
        tally.seconds["startup"] = self._startup
        self._rewind({}, tally)
        self._append_csv("metrics.csv", [["episode", *self.card.meanings]])

    def take_over(self, rows: Files, tally: Tally) -> Run:
        """Go on from what an earlier attempt at this run had written."""
        if not self.tally.history:  # It was another process's, so its time is not in ours.
            self.started -= tally.seconds["total"]
            tally.seconds["startup"] += self._startup
        tally.restarts = max(tally.restarts, self.tally.restarts)
        self._rewind(rows, tally)
        return Run(self.directory)

    def add_queries(self, episode: int, outcomes: Sequence[Outcome], answers: Answers) -> None:
        self.tally.seconds["serve"] += answers.seconds
        rows = ({"episode": episode, **outcome.row(), "version": answers.version} for outcome in outcomes)
        self._append_json("queries.jsonl", rows)
        batches = Counter(answers.latencies).items()
        self._append_json(
            "serving.jsonl",
            ({"episode": episode, "queries": count, "seconds": seconds} for seconds, count in batches),
        )

    def add_update(self, release: Release) -> None:
        self.tally.seconds["update"] += release.update.seconds
        self._append_json("updates.jsonl", [release.row()])

    def add_metrics(self, episode: int, metrics: Metrics, seconds: float) -> None:
        self.tally.seconds["evaluate"] += seconds
        self.tally.history.append(metrics)
        self._append_csv("metrics.csv", [[episode, *(metrics[key] for key in self.card.meanings)]])
        self._summarise("running")

    def add_held_out(self, before: Mapping[str, Sequence[Any]], after: Mapping[str, Sequence[Any]]) -> None:
        rows = (
            {"set": key, **last.row(), **first.as_initial()}
            for key in before
            for first, last in zip(before[key], after[key], strict=True)
        )
        self._append_json("held_out.jsonl", rows)

    def add_margins(self, by_model: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
        if rows := [{"model": model, **row} for model, own in by_model.items() for row in own]:
            self._append_json("margins.jsonl", rows)

    def add_weight_shift(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._append_json("weight_shift.jsonl", rows)

    def add_model(self, files: Files) -> None:
        unpack(files, self.directory / "model")

    def files(self) -> Files:
        """What has been written so far, without the model."""
        return pack(self.directory)

    def rows_so_far(self) -> Files:
        return {name: rows for file in GROWING for name, rows in pack(self.directory, only=file).items()}

    def tally_so_far(self) -> Tally:
        self.tally.seconds["total"] = time.time() - self.started
        return self.tally

    def _take_charge(self) -> None:
        self._is_ours = True
        self._summarise("running")  # First, since it is what marks a folder as a run's.
        write_config(self.directory, self.config)

    def _rewind(self, rows: Files, tally: Tally) -> None:
        self.tally = tally
        self._take_charge()
        for name in (*GROWING, "held_out.jsonl", "margins.jsonl", "weight_shift.jsonl", REPORT, ERROR_LOG):
            (self.directory / name).unlink(missing_ok=True)
        unpack(rows, self.directory)

    def _summarise(self, status: str) -> None:
        history, seconds = self.tally.history, self.tally_so_far().seconds
        missing: Metrics = dict.fromkeys(self.card.meanings)
        later = {
            key: [value for row in history[1:] if (value := row[key]) is not None]
            for key in self.card.meanings
        }
        summary = {
            "format": FORMAT,
            "status": status,
            "initial": history[0] if history else missing,
            "mean": {key: fmean(values) if values else None for key, values in later.items()},
            "final": history[-1] if status == "completed" else missing,
            "seconds": {name: round(value, 3) for name, value in seconds.items()},
            **(costs(Run(self.directory)) if status == "completed" else {}),
            "restarts": self.tally.restarts,
            **self.facts,
            "versions": self.versions,
        }
        write_json(self.directory / SUMMARY, summary)

    def _append_csv(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        with (self.directory / name).open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)

    def _append_json(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        with (self.directory / name).open("a") as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows))
