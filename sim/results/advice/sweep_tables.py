"""A sweep's trials as tables, for `trials.csv` and for the terminal."""

import json
from typing import Any

import pandas as pd

from sim.results.advice.display import heading
from sim.results.decision.on_trials import budget_of, judge, on_front, ranked, score_weights
from sim.results.decision.rule import Standing
from sim.results.storage.sweep_state import SweepState, Trial

FACTS = ("episode", "compute_seconds", "started", "ended", "team", "nodes", "error")


def as_cell(value: Any) -> Any:
    """Return a number or a text as it is, and any other value as JSON."""
    return value if isinstance(value, str | int | float) else json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    """Return a setting's value as a short text."""
    return f"{value:.6g}" if isinstance(value, float) else str(as_cell(value))


def score_formula(state: SweepState) -> str:
    """Return the sweep's score as a formula of metric keys."""
    weights = score_weights(state)
    terms = []
    for key, weight in weights.items():
        factor = "" if abs(weight) == 1 else f"{abs(weight):g}·"
        terms.append(f"{'−' if weight < 0 else '+'} {factor}{key}")
    return " ".join(terms).removeprefix("+ ")


def trial_table(state: SweepState) -> pd.DataFrame:
    """Return the table of `trials.csv`, with a row for each trial."""
    rows = {trial.number: _row(trial, state) for trial in state.trials}
    completed = [rows[trial.number] for trial in ranked(state) if trial.status == "completed"]
    for rank, row in enumerate(completed, 1):
        row["rank"] = rank
    learners = [row for row in completed if row["verdict"] != Standing.NOTHING]
    card = state.scorecard
    points = [(card.kept.sign * row[card.kept.key], row["score"]) for row in learners]
    for row, front in zip(learners, on_front(points), strict=True):
        row["pareto"] = front
    measures = ["score", "gain", f"{card.kept.key}_lost", *card.means, *card.by_key]
    columns = ["trial", "status", "rank", "verdict", "pareto", *state.space.dimensions, *measures, *FACTS]
    types = {"rank": "Int64", "episode": "Int64", "pareto": bool} | dict.fromkeys(measures, float)
    return pd.DataFrame(list(rows.values()), columns=columns).astype(types)


def standings(state: SweepState) -> tuple[list[str], list[list[str]]]:
    """Return a header and rows for a terminal: running trials, then the others from best to worst."""
    keys, shown, rows = list(state.space.dimensions), ("score", *state.scorecard.headline), []
    front = trial_table(state).set_index("trial")["pareto"]
    for trial in [*(trial for trial in state.trials if trial.status == "running"), *ranked(state)]:
        row = _row(trial, state)
        values = [as_text(trial.settings[key]) if key in trial.settings else "–" for key in keys]
        result = outcome(trial, state) + (", front" if front[trial.name] else "")
        rows.append(
            [trial.name, result, *values, *(state.scorecard.reading(key, row.get(key)) for key in shown)]
        )
    return [
        "Trial",
        "Outcome",
        *(key.removeprefix("params.") for key in keys),
        *(heading(key, state.scorecard) for key in shown),
    ], rows


def outcome(trial: Trial, state: SweepState) -> str:
    """Return a completed trial's verdict, or else its status and how far it got."""
    if trial.status == "completed":
        return judge(trial.reports[-1], state).standing(budget_of(state)).value
    if trial.status in ("stopped", "running") and trial.reports:
        return f"{trial.status} at {state.scorecard.episode} {trial.reports[-1].episode}"
    return trial.status


def _row(trial: Trial, state: SweepState) -> dict[str, Any]:
    row = trial.model_dump(include={"status", "started", "ended", "error"})
    row |= {"trial": trial.name, "verdict": "", "pareto": False}
    row |= {key: as_cell(value) for key, value in trial.settings.items()}
    if not trial.reports:
        return row
    last = trial.reports[-1]
    row |= last.model_dump(include={"episode", "compute_seconds", "team"}) | {"nodes": " ".join(last.nodes)}
    if trial.status == "failed":
        return row
    judgement = judge(last, state)
    row |= {
        "score": judgement.score,
        "gain": judgement.rise,
        f"{state.scorecard.kept.key}_lost": judgement.lost,
    }
    row |= last.means | last.metrics
    return row | {"verdict": outcome(trial, state) if trial.status == "completed" else ""}
