"""Questions that show what a run did."""

from dataclasses import dataclass
from typing import Any

from sim.core.samples import KINDS
from sim.results.run import Run

SHOWN = 4
SHOWN_OF_A_KIND = 2


@dataclass(frozen=True)
class Examples:
    """A titled group of questions: how many there are, and the few that are shown."""

    title: str
    total: int
    rows: list[dict[Any, Any]]


def examples(run: Run) -> list[Examples]:
    """Return a run's first errors, and test questions that it fixed, forgot or wrongly refused."""
    groups = []
    if len(run.queries):
        errors = run.queries[run.queries["correct"].eq(False)]
        first = [errors[errors["kind"] == kind].head(SHOWN_OF_A_KIND).to_dict("records") for kind in KINDS]
        groups.append(
            Examples("First errors of each kind", len(errors), [row for rows in first for row in rows])
        )
    if "correct" in run.held_out:
        tests = run.held_out.dropna(subset="correct")
        was_right, is_right = tests["initial_correct"].astype(bool), tests["correct"].astype(bool)
        chosen = {
            "Fixed: wrong at first, right in the end": ~was_right & is_right,
            "Forgotten: right at first, wrong in the end": was_right & ~is_right,
        }
        if "far" in run.scorecard.by_key:
            chosen["Wrongly refused in the end"] = tests["abstained"] & ~is_right
        for title, mask in chosen.items():
            rows = tests[mask]
            by_turns = rows.groupby("set").cumcount().sort_values(kind="stable").index
            groups.append(Examples(title, len(rows), rows.loc[by_turns[:SHOWN]].to_dict("records")))
    return groups
