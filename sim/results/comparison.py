"""A saved comparison, read back."""

from functools import cached_property
from itertools import chain
from pathlib import Path

import pandas as pd

from sim.core.errors import InputError
from sim.results.decision.measured import Measured
from sim.results.decision.on_log import Recommendation, decide_on_log
from sim.results.decision.on_tests import decide_on_tests
from sim.results.decision.rule import Decision
from sim.results.evidence.logged import with_logged
from sim.results.evidence.statistics import paired_differences, summarise
from sim.results.run import Run
from sim.results.storage.directory import SUMMARY, Saved
from sim.results.storage.migrations import current_comparison, read_versioned

INDEX = "comparison.json"
SHIP = "ship"


def run_directory(comparison: Path, row_folder: str, seed: int) -> Path:
    return comparison / "runs" / row_folder / f"seed-{seed}"


def shipped_or_itself(folder: Path) -> Path:
    """Return the run that a comparison in `folder` made to ship, or `folder` if it holds no comparison."""
    if not (folder / INDEX).is_file():
        return folder
    if ship := Comparison(folder).ship:
        return ship.path
    raise InputError(f"The comparison in {folder} has no model to ship. Its report says why.")


class Comparison(Saved):
    """The saved runs of several strategies on the same streams, and the decision among them.

    Args:
        path: The directory that `evolvesim compare` wrote.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, INDEX, "comparison's directory")
        index = current_comparison(read_versioned(self.path / INDEX))
        self.baseline: str = index["baseline"]
        self.seeds: list[int] = index["seeds"]
        self.budget: float = index["budget"]
        self._shipped: str | None = index.get("shipped")
        self.runs: dict[str, list[Run]] = {}
        """Each row's runs, finished or not, in the order of their seeds."""
        for label, folder in index["rows"].items():
            directories = (run_directory(self.path, folder, seed) for seed in self.seeds)
            self.runs[label] = [
                Run(directory) for directory in directories if (directory / SUMMARY).is_file()
            ]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each strategy: means over its finished seeds, and their intervals.

        If the log has replies, they are the last row, `logged`.
        """
        return with_logged(summarise(self.runs, len(self.seeds)), chain(*self.runs.values()))

    @cached_property
    def differences(self) -> pd.DataFrame:
        """A row for each strategy and metric: its paired difference from the baseline."""
        return paired_differences(self.runs, self.baseline)

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """The `decision` with a table of gains, if the comparison holds out a part of a log."""
        return decide_on_log(self.runs, self.budget)

    @cached_property
    def decision(self) -> Decision[Measured] | None:
        """Whether and how to update: by the log, or else by the test sets. None until a run has completed."""
        return self.recommendation or decide_on_tests(self.runs, self.budget)

    @cached_property
    def ship(self) -> Run | None:
        """The run of the recommended strategy over the whole log, whose model is the one to ship."""
        strategy = self.recommendation and self.recommendation.strategy
        is_there = strategy and strategy == self._shipped and (self.path / SHIP / SUMMARY).is_file()
        return Run(self.path / SHIP) if is_there else None

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each strategy, seed and episode."""
        tables = [
            run.metrics.assign(strategy=label, seed=run.facts.seed)
            for label, runs in self.runs.items()
            for run in runs
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
