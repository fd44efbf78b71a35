"""Questions that show what a run did."""

from dataclasses import dataclass
from typing import Any

from sim.data.records import KINDS
from sim.results.run import Run

SHOWN = 4
SHOWN_OF_A_KIND = 2


@dataclass(frozen=True)
class Examples:
    title: str
    total: int
    rows: list[dict[Any, Any]]


def examples(run: Run) -> list[Examples]:
    if run.config["task"] == "dialogue":
        return _of_dialogues(run)
    groups = []
    if len(run.queries):
        errors = run.queries[run.queries["correct"].eq(False)]
        first = [errors[errors["kind"] == kind].head(SHOWN_OF_A_KIND).to_dict("records") for kind in KINDS]
        groups.append(
            Examples("First errors of each kind", len(errors), [row for rows in first for row in rows])
        )
    if len(tests := run.held_out):
        was_right, is_right = tests["initial_correct"], tests["correct"]
        chosen = {
            "Fixed: wrong at first, right in the end": ~was_right & is_right,
            "Forgotten: right at first, wrong in the end": was_right & ~is_right,
            "Wrongly refused in the end": tests["abstained"] & ~is_right,
        }
        for title, mask in chosen.items():
            rows = tests[mask]
            by_turns = rows.groupby("set").cumcount().sort_values(kind="stable").index
            groups.append(Examples(title, len(rows), rows.loc[by_turns[:SHOWN]].to_dict("records")))
    return groups


def _of_dialogues(run: Run) -> list[Examples]:
    """In a question's columns: the last utterance asks, and the persona and history are its context."""
    turns = [
        turn
        | {
            "kind": "turn",
            "question": turn["history"][-1] if turn["history"] else "(It speaks first.)",
            "context": " / ".join([*turn["persona"], *turn["history"]]),
            "answers": [turn["reply"]],
        }
        for turn in run.held_out.to_dict("records")
        if turn["set"] == "dialogue"
    ]
    chosen = {
        "Learned: the true reply is chosen only in the end": [
            turn for turn in turns if turn["correct"] and not turn["initial_correct"]
        ],
        "A distractor is chosen in the end": [turn for turn in turns if not turn["correct"]],
    }
    return [Examples(title, len(rows), rows[:SHOWN]) for title, rows in chosen.items() if turns]
