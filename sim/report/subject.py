"""What a report is about: saved runs, gathered into named rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sim.config.layers import flatten
from sim.config.schema import COMMAND_SECTIONS, MACHINE_SECTIONS, CompareConfig, shared_settings
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.metrics.scorecard import Scorecard
from sim.results.advice.writer import Advice, advise
from sim.results.comparison import Comparison
from sim.results.decision.measured import Measured
from sim.results.decision.on_tests import decide_on_tests
from sim.results.decision.rule import Decision
from sim.results.evidence.logged import with_logged
from sim.results.evidence.statistics import Rows, paired_differences, summarise
from sim.results.fisher import Fisher
from sim.results.run import Run
from sim.results.saved import load
from sim.results.storage.directory import BESIDE, SUMMARY, slug
from sim.results.sweep import Sweep

IDLE_SECTIONS = ("seed", *MACHINE_SECTIONS, *COMMAND_SECTIONS)
"""The sections that do not make two runs different methods."""


@dataclass(frozen=True)
class Subject:
    """The runs that a report is about, in named rows."""

    rows: Rows
    baseline: str | None
    """The row that others are paired with.

    None if the runs share no stream and test, as pairing would mislead.
    """
    seeds: int | None = None
    """How many runs each row should have, if that is known."""
    comparison: Comparison | None = None
    """The comparison that the rows are, if they are one."""

    @classmethod
    def of(cls, comparison: Comparison) -> "Subject":
        """Return the subject that a comparison is."""
        return cls(comparison.runs, comparison.baseline, len(comparison.seeds), comparison)

    @cached_property
    def runs(self) -> list[Run]:
        return [run for runs in self.rows.values() for run in runs]

    @property
    def first(self) -> Run:
        """The first run that has completed, or else the first."""
        return _first_of(self.runs)

    @cached_property
    def samples(self) -> dict[str, Run]:
        """The run that stands for each row that has one, where queries or settings are shown."""
        return {label: _first_of(runs) for label, runs in self.rows.items() if runs}

    @property
    def is_one_run(self) -> bool:
        return len(self.runs) == len(self.rows) == 1

    @property
    def seed_count(self) -> int:
        """How many seeds have started."""
        return len({run.facts.seed for run in self.runs})

    @cached_property
    def measured(self) -> set[str]:
        """The keys of the metrics that have a value in some run."""
        return {key for run in self.runs for key in run.table.dropna(how="all").index}

    @property
    def card(self) -> Scorecard:
        return self.runs[0].scorecard

    @cached_property
    def table(self) -> pd.DataFrame:
        return with_logged(summarise(self.rows, self.seeds), self.runs if self.baseline else ())

    @cached_property
    def decision(self) -> Decision[Measured] | None:
        """Whether and how to update. There is none before a run has completed, or without a shared test."""
        if self.comparison:
            return self.comparison.decision
        budget = CompareConfig(**self.runs[0].config.get("compare", {})).budget
        return decide_on_tests(self.rows, budget) if self.baseline else None

    @property
    def chosen(self) -> str | None:
        """The row that the decision is about."""
        return self.decision.row.label if self.decision else None

    @cached_property
    def advice(self) -> Advice | None:
        """That decision in words."""
        return advise(self.decision, self.comparison, self.rows) if self.decision else None

    @cached_property
    def differences(self) -> pd.DataFrame:
        return paired_differences(self.rows if self.baseline else {}, self.baseline or "")


def gather(directories: Sequence[str | Path]) -> Subject:
    """Load the runs in `directories`, and group them into rows."""
    saved = [load(path) for path in dict.fromkeys(Path(path).expanduser().resolve() for path in directories)]
    if len(saved) == 1 and isinstance(saved[0], Comparison):
        subject = Subject.of(saved[0])
        if not subject.runs:
            raise InputError(f"No run of {saved[0].path} has started.")
        return subject
    if len(saved) == 1 and (saved[0].path / BESIDE / SUMMARY).is_file():
        saved.insert(0, Run(saved[0].path / BESIDE))
    runs = {run.path: run for entry in saved for run in _runs_of(entry)}
    if len({(run.facts.task, *run.scorecard.by_key) for run in runs.values()}) > 1:
        raise InputError("These runs are of two tasks, or have other metrics. Make a report of each.")
    rows = _group(list(runs.values()))
    # One that failed at its start has no fingerprints yet, and no figures to mislead with.
    comparable = len({_test_of(run) for run in runs.values() if run.facts.fingerprints}) <= 1
    return Subject(rows, ("er" if "er" in rows else next(iter(rows))) if comparable else None)


def _first_of(runs: Sequence[Run]) -> Run:
    return next((run for run in runs if run.completed), runs[0])


def _runs_of(saved: Run | Comparison | Sweep | Fisher) -> list[Run]:
    if isinstance(saved, Fisher):
        raise InputError(f"{saved.path} holds a Fisher, which has a report of its own. Give it alone.")
    if isinstance(saved, Sweep):
        if saved.test is None:
            raise InputError(f"The sweep {saved.path} has no run on the test sets to put beside others.")
        return [saved.test]
    return [run for runs in saved.runs.values() for run in runs] if isinstance(saved, Comparison) else [saved]


def _group(runs: Sequence[Run]) -> Rows:
    """Group runs that differ only in their seed into a row, named by what sets it apart from namesakes."""
    rows: dict[str, list[Run]] = defaultdict(list)
    settings = {run: _settings(run) for run in runs}
    for run, ours in settings.items():
        namesakes = [other for other in settings.values() if other["strategy"] == ours["strategy"]]
        apart = [
            f"{key}={value}"
            for key, value in ours.items()
            if any(other.get(key) != value for other in namesakes)
        ]
        label = " ".join([slug(ours["strategy"]), *apart])
        while any(_cannot_join(run, other) or settings[other] != ours for other in rows[label]):
            label += "′"
        rows[label].append(run)
    return dict(rows)


def _cannot_join(run: Run, other: Run) -> bool:
    same_seed = run.facts.seed == other.facts.seed
    return same_seed or run.facts.fingerprints != other.facts.fingerprints


def _settings(run: Run) -> dict[str, Any]:
    config = {name: value for name, value in run.config.items() if name not in IDLE_SECTIONS}
    in_use = run.facts.parts + run.facts.triggers
    params = {name: options for name, options in config["params"].items() if name in in_use}
    return flatten(config | {"params": params})


def _test_of(run: Run) -> str:
    fingerprints = run.facts.fingerprints
    return digest(shared_settings(run.config), *map(fingerprints.get, ("model", "data", "components")))
