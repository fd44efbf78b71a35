"""A saved run, read back."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from pydantic import ValidationError

from sim.core.errors import InputError
from sim.core.files import cache_path
from sim.metrics import frontier
from sim.metrics.by_label import by_label
from sim.metrics.scorecard import Scorecard
from sim.results.storage.directory import CONFIG_FILE, LATER_QUERIES, MODEL, SOURCES, SUMMARY, Saved
from sim.results.storage.migrations import current_held_out, current_run, current_updates, read_versioned
from sim.results.storage.summary import Summary


class Run(Saved):
    """The saved results of one simulation, finished or not. docs/results.md describes each table.

    Args:
        path: The directory that `evolvesim run` wrote.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, SUMMARY, "run directory")
        self.summary: dict[str, Any] = current_run(read_versioned(self.path / SUMMARY), self.path)

    @cached_property
    def facts(self) -> Summary:
        """The fields of `summary`, as typed attributes."""
        try:
            return Summary.model_validate(self.summary)
        except ValidationError as error:
            raise InputError(f"Cannot read {self.path / SUMMARY}: {error}") from error

    @property
    def completed(self) -> bool:
        """Whether it ran to its end."""
        return self.facts.status == "completed"

    def check_final_version(self) -> None:
        """Raise unless the run has a final version, with its model."""
        if not self.completed:
            raise InputError(
                f"{self.path} has no final version yet. Finish it with `evolvesim run --resume`."
            )
        if not (self.path / MODEL).is_dir():
            raise InputError(
                f"{self.path} has no model/. A comparison keeps every seed's with compare.keep_models=true."
            )

    @property
    def scorecard(self) -> Scorecard:
        """The definitions of its metrics."""
        return self.facts.scorecard

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its settings, as in `config.yaml`."""
        try:
            return yaml.safe_load((self.path / CONFIG_FILE).read_text(encoding="utf-8"))
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise InputError(f"Cannot read {self.path / CONFIG_FILE}: {error}") from error

    @property
    def base_model(self) -> str:
        """The name of f_0. One that the task trained for the run is a folder in the cache."""
        cached = self.facts.cached_base_model
        return str(cache_path(cached)) if cached else self.config["model"]["name"]

    @property
    def strategies(self) -> str:
        """Its strategy, joined to those of the runs that it went on from, whose responders it may have."""
        return "+".join([self.config["strategy"], *filter(None, [self.facts.earlier_strategies])])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each metric, with its `initial`, `mean` and `final` value."""
        return pd.DataFrame(
            {moment: self.summary[moment] for moment in ("initial", "mean", "final")}, dtype=float
        )

    def count(self, key: str) -> int:
        """Return how many queries a metric's last value rests on, or 0 if that is not known.

        Args:
            key: The metric's key, such as `ukr`.
        """
        return self.facts.counts.get(key, 0)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each episode."""
        path, types = (
            self.path / "metrics.csv",
            {"episode": int} | dict.fromkeys(self.facts.final, float),
        )
        if not path.exists():
            return pd.DataFrame(columns=list(types)).astype(types)
        try:
            return pd.read_csv(path, usecols=list(types), dtype=types)
        except ValueError as error:
            raise InputError(f"Cannot read {path}: {error}") from error

    @cached_property
    def queries(self) -> pd.DataFrame:
        """A row for each served query."""
        return self._lines("queries.jsonl")

    @cached_property
    def updates(self) -> pd.DataFrame:
        """A row for each update, with its cost and what its gradients looked like."""
        return current_updates(self._lines("updates.jsonl"))

    @cached_property
    def events(self) -> pd.DataFrame:
        """A row for each query, feedback, update and release, as the deployment logged them."""
        return self._lines("events.jsonl")

    @cached_property
    def serving(self) -> pd.DataFrame:
        """A row for each batch of live queries, with the time that it took."""
        return self._lines("serving.jsonl")

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """A row for each test sample, with the first and the last version's answer."""
        return current_held_out(self._lines("held_out.jsonl"))

    @cached_property
    def later(self) -> pd.DataFrame:
        """A row for each held-out query of a log with replies: the last version's answer, and the logged."""
        return self._lines(LATER_QUERIES)

    @cached_property
    def sources(self) -> pd.DataFrame:
        """A row for each evaluation and source, with the accuracy on that source's test samples."""
        return self._lines(SOURCES)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A row for each label of a classifier's test sets: how it fared, and what it is now mistaken for."""
        return by_label([self.held_out], self.config["model"]["abstention"])

    @cached_property
    def margins(self) -> pd.DataFrame:
        """A row for each test sample on the frontier, for the `initial` and for the `final` model."""
        return self._lines("margins.jsonl")

    @cached_property
    def frontier(self) -> pd.DataFrame:
        """A row for each of those models and each threshold, with its `ukr`, `ekg` and `far`."""
        curves = [frontier.curve(rows).assign(model=model) for model, rows in self._margins_by_model()]
        return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()

    @cached_property
    def frontier_table(self) -> pd.DataFrame:
        """A row for each of those models: its AUROC, and `ekg` and `far` at each drop of `ukr`."""
        rows = {
            model: frontier.scores(rows, self.facts.initial["ukr"])
            for model, rows in self._margins_by_model()
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=frontier.KEYS, dtype=float)

    @cached_property
    def weight_shift(self) -> pd.DataFrame:
        """A row for each trainable tensor, with its distance from f_0's."""
        return self._lines("weight_shift.jsonl")

    def _margins_by_model(self) -> Iterable[tuple[Any, pd.DataFrame]]:
        return self.margins.groupby("model", sort=False) if len(self.margins) else ()

    def _lines(self, name: str) -> pd.DataFrame:
        # Not pandas' reader, which would turn the answer "007" into a number.
        path = self.path / name
        try:
            text = path.read_text(encoding="utf-8") if path.exists() else ""
            # What follows the last line break is a row that is still being written.
            return pd.DataFrame(map(json.loads, text.split("\n")[:-1]))
        except ValueError as error:
            raise InputError(f"Cannot read {path}: {error}") from error
