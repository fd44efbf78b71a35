"""The queries that show what a run did."""

from dataclasses import dataclass
from typing import Any

from sim.core.samples import KINDS
from sim.data.pools import CALIBRATION
from sim.results.run import Run

SHOWN_OF_A_KIND = 2
MOST_LISTED = 500


@dataclass(frozen=True)
class Examples:
    """A titled group of queries: how many there are, and those that are shown."""

    title: str
    total: int
    rows: list[dict[Any, Any]]


def first_errors(run: Run) -> list[Examples]:
    """Return a run's first live errors of each kind, if it made any."""
    if run.queries.empty or (errors := run.queries[run.queries["correct"].eq(False)]).empty:
        return []
    first = [errors[errors["kind"] == kind].head(SHOWN_OF_A_KIND).to_dict("records") for kind in KINDS]
    return [Examples("First live errors of each kind", len(errors), [row for rows in first for row in rows])]


def changed_queries(run: Run) -> list[Examples]:
    """Return the test queries whose verdict or refusal changed, in those groups that have any."""
    if "correct" not in run.held_out:
        return []
    tests = run.held_out.dropna(subset="correct")
    tests = tests[tests["set"] != CALIBRATION]
    # One may be in two sets.
    tests = tests[~tests.reindex(columns=["id", "source", "question"]).duplicated()]
    flags = tests.reindex(columns=["agreement", "abstained", "initial_correct", "correct"]).eq(True)
    was_right, is_right = flags["initial_correct"], flags["correct"]
    is_other = tests["prediction"] != tests["initial_prediction"]
    is_lost, stays_wrong = was_right & ~is_right, ~was_right & ~is_right
    groups = {
        "Forgotten: right at first, wrong in the end": is_lost & ~flags["agreement"],
        "Changed: nobody judged these, and the answer is now another": is_lost & flags["agreement"],
        "Fixed: wrong at first, right in the end": ~was_right & is_right,
        "Wrong at first, and wrongly refused in the end": stays_wrong & flags["abstained"] & is_other,
    }
    found = []
    for title, chosen in groups.items():
        if len(rows := tests[chosen]):
            by_turns = rows.groupby("set").cumcount().sort_values(kind="stable").index
            found.append(Examples(title, len(rows), rows.loc[by_turns[:MOST_LISTED]].to_dict("records")))
    return found
