"""Writing a run's directory as the run goes. docs/results.md describes the files."""

import csv
import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import yaml

from cluster.shipping import Files, pack, unpack
from sim.actors.messages import Answers
from sim.actors.simulator import Outcome
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.metrics import SCORECARDS, Metrics
from sim.results.directory import CLAIM, SUMMARY, write_whole
from sim.results.run import FORMAT, Run
from sim.version import VERSION

if TYPE_CHECKING:  # It imports torch, which bad input should not wait for.
    from cluster.rank import Update

LIBRARIES = ("torch", "transformers", "deepspeed", "ray", "datasets")


def as_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def write_config(directory: Path, config: Config) -> None:
    write_whole(directory / CLAIM, as_yaml(config).encode())


def write_json(path: Path, content: Any) -> None:
    write_whole(path, (json.dumps(content, indent=2) + "\n").encode())


class RunWriter:
    """Leaving its `with` block records how the run ended."""

    def __init__(self, directory: Path, recipe: Recipe, started: float) -> None:
        self.directory, self.started, config = directory, started, recipe.config
        self.card = SCORECARDS[config.task]
        self.history: list[Metrics] = []
        self.seconds = dict.fromkeys(("total", "startup", "serve", "update", "evaluate"), 0.0)
        self.facts: dict[str, Any] = {
            "task": config.task,
            "strategy": config.strategy,
            "parts": list(recipe.parts),
            "seed": config.seed,
        }
        self.versions = {"evolvesim": VERSION} | {name: version(name) for name in LIBRARIES}
        write_config(directory, config)

    def __enter__(self) -> Self:
        self._summarise("running")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self.facts["error"] = str(error)
            self._summarise("failed")
        else:
            self._summarise("interrupted" if error else "completed")

    def finish(self) -> None:
        """Count the time since the `with` block into the total."""
        self._summarise("completed")

    def begin(self, **facts: Any) -> None:
        self.facts |= facts
        self.seconds["startup"] = time.time() - self.started
        self._append_csv("metrics.csv", [["episode", *self.card.meanings]])

    def add_queries(self, episode: int, outcomes: Sequence[Outcome], answers: Answers) -> None:
        self.seconds["serve"] += answers.seconds
        rows = ({"episode": episode, **outcome.row(), "version": answers.version} for outcome in outcomes)
        self._append_json("queries.jsonl", rows)

    def add_update(self, episode: int, update: "Update") -> None:
        self.seconds["update"] += update.seconds
        row = {"episode": episode, "steps": update.steps, "seconds": update.seconds, **update.diagnostics}
        self._append_json("updates.jsonl", [row])

    def add_metrics(self, episode: int, metrics: Metrics, seconds: float) -> None:
        self.seconds["evaluate"] += seconds
        self.history.append(metrics)
        self._append_csv("metrics.csv", [[episode, *(metrics[key] for key in self.card.meanings)]])
        self._summarise("running")

    def add_held_out(self, before: Mapping[str, Sequence[Any]], after: Mapping[str, Sequence[Any]]) -> None:
        rows = (
            {"set": key, **last.row(), **first.as_initial()}
            for key in before
            for first, last in zip(before[key], after[key], strict=True)
        )
        self._append_json("held_out.jsonl", rows)

    def add_weight_shift(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._append_json("weight_shift.jsonl", rows)

    def add_model(self, files: Files) -> None:
        unpack(files, self.directory / "model")

    def files(self) -> Files:
        """What has been written so far, without the model."""
        return pack(self.directory)

    def take_over(self, files: Files) -> Run:
        """Go on from the `files` of an earlier attempt at this run, in place of those written so far."""
        unpack(files, self.directory)
        earlier = Run(self.directory)
        rows = earlier.metrics.to_dict("records")
        self.history = [
            {key: None if math.isnan(row[key]) else row[key] for key in self.card.meanings} for row in rows
        ]
        self.started -= earlier.summary["seconds"]["total"]
        self.seconds = {name: own + earlier.summary["seconds"][name] for name, own in self.seconds.items()}
        return earlier

    def _summarise(self, status: str) -> None:
        missing: Metrics = dict.fromkeys(self.card.meanings)
        later = {
            key: [value for row in self.history[1:] if (value := row[key]) is not None]
            for key in self.card.meanings
        }
        self.seconds["total"] = time.time() - self.started
        summary = {
            "format": FORMAT,
            "status": status,
            "initial": self.history[0] if self.history else missing,
            "mean": {key: fmean(values) if values else None for key, values in later.items()},
            "final": self.history[-1] if status == "completed" else missing,
            "seconds": {name: round(seconds, 3) for name, seconds in self.seconds.items()},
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
