"""The labels that a classifier lost, and those that it is worst at."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from sim.core.wording import counted, figure
from sim.results.labels import by_label
from sim.results.run import Run

SHOWN = 8
MISTAKES_SHOWN = 3


@dataclass(frozen=True)
class LabelTable:
    """A titled list of labels, with a line of cells for each of the first few."""

    title: str
    lines: list[list[str]]


def label_tables(runs: Sequence[Run]) -> list[LabelTable]:
    """Return the tables of one strategy, over its completed runs. There are none unless it classifies."""
    if not (runs := [run for run in runs if run.completed and run.scorecard.has_labels]):
        return []
    labels = by_label([run.held_out for run in runs], runs[0].config["model"]["abstention"])
    has_lost = labels["lost"] > 0
    weak = labels[~has_lost & (labels["final"] < 100)]
    weak = weak.iloc[((weak["final"] - 100) * weak["size"]).argsort(kind="stable")]
    tables = {
        f"Suffered most ({has_lost.sum():,} of {counted(len(labels), 'label')} got worse)": labels[has_lost],
        "No worse, but not always right": weak,
    }
    return [LabelTable(title, _lines(own)) for title, own in tables.items() if len(own)]


def _lines(labels: pd.DataFrame) -> list[list[str]]:
    return [
        [
            *(row["label"], f"{row['size']:,}", figure(row["initial"]), figure(row["final"])),
            ", ".join(
                f"{name} ({share:.0f}%)"
                for name, share in islice(row["mistaken_for"].items(), MISTAKES_SHOWN)
            ),
        ]
        for row in labels.head(SHOWN).to_dict("records")
    ]
