"""A sweep's trials as a table, and its outcome in words."""

import json
from typing import Any

import pandas as pd

from sim.metrics import LOWER_IS_BETTER, PERPLEXITIES, reading
from sim.tuning.ledger import Ledger, Trial
from sim.tuning.objective import LEARNED, NOTHING, OVER_BUDGET, best, judge, on_front, ranked, score_weights
from sim.wording import counted, figure

FACTS = ("episode", "compute_seconds", "started", "ended", "team", "nodes", "error")


def as_cell(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(as_cell(value))


def score_formula(ledger: Ledger) -> str:
    weights = score_weights(ledger.card, ledger.rules)
    terms = [
        ("− " if weight < 0 else "+ ") + f"{abs(weight):g}·" * (abs(weight) != 1) + key
        for key, weight in weights.items()
    ]
    return " ".join(terms).removeprefix("+ ")


def upward(key: str) -> int:
    """The sign that makes more of a metric better."""
    return -1 if key in LOWER_IS_BETTER else 1


def trial_table(ledger: Ledger) -> pd.DataFrame:
    rows = {trial.number: _row(trial, ledger) for trial in ledger.trials}
    completed = [rows[trial.number] for trial in ranked(ledger) if trial.status == "completed"]
    for rank, row in enumerate(completed, 1):
        row["rank"] = rank
    learners = [row for row in completed if row["verdict"] != NOTHING]
    card = ledger.card
    points = [(upward(card.kept) * row[card.kept], row["score"]) for row in learners]
    for row, front in zip(learners, on_front(points), strict=True):
        row["pareto"] = front
    measures = ["score", "gain", f"{card.kept}_lost", *card.means, *card.meanings]
    columns = ["trial", "status", "rank", "verdict", "pareto", *ledger.space.dimensions, *measures, *FACTS]
    types = {"rank": "Int64", "episode": "Int64", "pareto": bool} | dict.fromkeys(measures, float)
    return pd.DataFrame(list(rows.values()), columns=columns).astype(types)


def standings(ledger: Ledger) -> tuple[list[str], list[list[str]]]:
    """A header and rows for a terminal: running trials, then the others from best to worst."""
    keys, shown, rows = list(ledger.space.dimensions), ("score", *ledger.card.headline), []
    front = trial_table(ledger).set_index("trial")["pareto"]
    for trial in [*(trial for trial in ledger.trials if trial.status == "running"), *ranked(ledger)]:
        row = _row(trial, ledger)
        values = [as_text(trial.settings[key]) if key in trial.settings else "–" for key in keys]
        state = outcome(trial, ledger) + ", front" * bool(front[trial.name])
        rows.append([trial.name, state, *values, *(reading(key, row.get(key)) for key in shown)])
    return ["trial", "outcome", *(key.removeprefix("params.") for key in keys), *shown], rows


def outcome(trial: Trial, ledger: Ledger) -> str:
    if trial.status == "completed":
        return judge(trial.reports[-1], ledger.rules).verdict
    if trial.status in ("stopped", "running") and trial.reports:
        return f"{trial.status} at {ledger.card.episode} {trial.reports[-1].episode}"
    return trial.status


def conclusion(ledger: Ledger) -> str:
    """It holds none of a user's text, so it can stand in a comment of `best.yaml`."""
    rules, trial = ledger.rules, best(ledger)
    if trial is None:
        return "No trial has completed."
    judgement = judge(trial.reports[-1], rules)
    card = ledger.card
    change = figure(-upward(card.kept) * judgement.lost, signed=True) + "%" * (card.kept in PERPLEXITIES)
    facts = (
        f"On validation data, it scores {figure(judgement.score)} ({score_formula(ledger)}) "
        f"and changes {card.kept} by {change}."
    )
    budget = f"the budget of {rules.budget:g} {card.budget_unit}"
    among = counted(ledger.ended, "trial")
    return {
        LEARNED: f"{trial.name} is the best of {among}"
        + f" within {budget}" * (rules.objective != "weighted"),
        OVER_BUDGET: f"No trial that learned kept {budget}. {trial.name} is only the nearest",
        NOTHING: f"No completed trial learned anything, so none wins. {trial.name} is only the nearest",
    }[judgement.verdict] + f". {facts}"


def _row(trial: Trial, ledger: Ledger) -> dict[str, Any]:
    row = trial.model_dump(include={"status", "started", "ended", "error"})
    row |= {"trial": trial.name, "verdict": "", "pareto": False}
    row |= {key: as_cell(value) for key, value in trial.settings.items()}
    if not trial.reports:
        return row
    last = trial.reports[-1]
    row |= last.model_dump(include={"episode", "compute_seconds", "team"}) | {"nodes": " ".join(last.nodes)}
    if trial.status == "failed":
        return row
    judgement = judge(last, ledger.rules)
    row |= {"score": judgement.score, "gain": judgement.gain, f"{ledger.card.kept}_lost": judgement.lost}
    row |= {"efr_mean": last.efr_mean, **last.metrics}
    return row | {"verdict": judgement.verdict if trial.status == "completed" else ""}
