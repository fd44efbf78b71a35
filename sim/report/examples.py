"""Questions that show what a run did."""

from dataclasses import dataclass
from typing import Any

from sim.core.samples import KINDS
from sim.data.pools import CALIBRATION
from sim.results.run import Run

SHOWN = 4
SHOWN_OF_A_KIND = 2
MOST_LISTED = 500
REGRESSIONS = "Forgotten: right at first, wrong in the end"
CHANGED = "Changed: nobody judged these, and the answer is now another"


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
        tests = tests[tests["set"] != CALIBRATION]
        tests = tests[
            ~tests.reindex(columns=["id", "source", "question"]).duplicated()
        ]  # One may be in two sets.
        is_agreement = tests.reindex(columns=["agreement"])["agreement"].eq(True)
        was_right, is_right = tests["initial_correct"].astype(bool), tests["correct"].astype(bool)
        chosen = {
            "Fixed: wrong at first, right in the end": ~was_right & is_right,
            REGRESSIONS: was_right & ~is_right & ~is_agreement,
        }
        if is_agreement.any():
            chosen[CHANGED] = was_right & ~is_right & is_agreement
        if "far" in run.scorecard.by_key:
            chosen["Wrongly refused in the end"] = tests["abstained"] & ~is_right
        for title, mask in chosen.items():
            rows = tests[mask]
            by_turns = rows.groupby("set").cumcount().sort_values(kind="stable").index
            shown = MOST_LISTED if title in (REGRESSIONS, CHANGED) else SHOWN
            groups.append(Examples(title, len(rows), rows.loc[by_turns[:shown]].to_dict("records")))
    return groups
