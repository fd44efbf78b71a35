"""A saved Fisher and its analysis, read back."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sim.core.errors import InputError
from sim.results.storage.directory import Saved
from sim.results.storage.fisher_file import FILE
from sim.results.storage.migrations import read_versioned

FACTS = "fisher.json"
SETTLING_COLUMNS = ["samples", "weights", "top_overlap", "tensors"]


class Fisher(Saved):
    """A saved Fisher, with the tables that analyse it. docs/results.md describes each table.

    Args:
        path: The directory that `evolvesim fisher` wrote.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, FACTS, "Fisher's directory")
        self.summary: dict[str, Any] = read_versioned(self.path / FACTS)
        self.file = self.path / FILE

    @cached_property
    def layers(self) -> pd.DataFrame:
        """A row for each trainable tensor."""
        return self._table("layers")

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """A row for each threshold and tensor, with the count above it."""
        return self._table("thresholds")

    @cached_property
    def settling(self) -> pd.DataFrame:
        """A row for each sample size, with how far two disjoint samples of that size agree."""
        return self._table("settling")

    def _table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_csv(self.path / f"{name}.csv")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.path / name}.csv: {error}") from error
