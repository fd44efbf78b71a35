"""A comparison's tables as people read them, for the terminal, Markdown, LaTeX and the report alike."""

import math
from dataclasses import dataclass

import pandas as pd

from sim.wording import figure

HEADINGS = {"efr_mean": "mean efr", **{key: key for key in ("ukr", "ekr", "ekg", "okr", "okg", "far", "csr")}}
HEADINGS["update_seconds"] = "update s"
CLEAR_VERDICTS = ("better", "worse")


@dataclass(frozen=True)
class Cell:
    value: str
    margin: str = ""
    verdict: str = ""

    def __str__(self) -> str:
        return self.value + f" ±{self.margin}" * bool(self.margin) + "*" * (self.verdict in CLEAR_VERDICTS)


@dataclass(frozen=True)
class Display:
    caption: str
    rows: dict[str, list[Cell]]

    def lines(self) -> list[list[str]]:
        return [[label, *map(str, cells)] for label, cells in self.rows.items()]


HEADER = ["strategy", *HEADINGS.values()]


def show_results(table: pd.DataFrame) -> Display:
    rows = {}
    for row in table.to_dict("records"):
        state = f"{row['seeds']} finished" if row["status"] == "partial" else row["status"]
        label = row["strategy"] + f" ({state})" * (state != "completed")
        rows[label] = [Cell(figure(row[key]), figure(row[f"{key}_ci"], missing="")) for key in HEADINGS]
    seeds = table["seeds"].max()
    spread = (
        f"Means of {seeds} seeds ± a 95% interval." if seeds > 1 else "One seed, so there are no intervals."
    )
    return Display(f"Percent, at the final step; efr is the mean over episodes. {spread}", rows)


def show_differences(differences: pd.DataFrame) -> Display | None:
    if differences.empty:
        return None
    rows: dict[str, list[Cell]] = {}
    for label, group in differences.groupby("strategy", sort=False):
        cells = {
            gap.metric: Cell(
                figure(gap.difference, signed=True),
                figure(gap.high - gap.difference, missing=""),
                gap.verdict,
            )
            for gap in group.itertuples()
        }
        rows[label] = [cells.get(key, Cell(figure(math.nan))) for key in HEADINGS]
    meaning = (
        "A * marks a gap whose 95% interval leaves out zero; the others may be noise."
        if differences["seeds"].max() > 1
        else "One seed cannot tell a gap from noise."
    )
    return Display(f"Differences from {differences['baseline'].iloc[0]}, paired by seed. {meaning}", rows)


def show(table: pd.DataFrame, differences: pd.DataFrame) -> list[Display]:
    return [display for display in (show_results(table), show_differences(differences)) if display]
