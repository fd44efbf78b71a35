"""What a sweep's page says."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from sim.config.layers import read_yaml
from sim.metrics import reading, with_unit
from sim.report.sweep_charts import draw_sweep
from sim.results.directory import CLAIM, slug
from sim.results.display import HEADINGS
from sim.results.run import Run
from sim.results.sweep import Sweep
from sim.tuning.ledger import Ledger, Trial
from sim.tuning.objective import LEARNED, best, ranked
from sim.tuning.tables import as_text, outcome, score_formula

SCRIPT = (Path(__file__).parent / "sort.js").read_text()


def sweep_content(sweep: Sweep) -> dict[str, Any]:
    ledger, config = sweep._ledger, read_yaml(sweep.path / CLAIM, "config")
    keys, chosen = list(ledger.space.dimensions), best(ledger)
    strategy = "strategies" if "strategy" in keys else slug(config["strategy"])
    model = "" if "model.name" in keys else f" on {config['model']['name']}"
    findings = {"Outcome": [sweep.conclusion]}
    if chosen:
        findings["Its values"] = [f"{key} = {as_text(value)}" for key, value in chosen.settings.items()]
    if sweep.test:
        findings["On the test sets"] = _test_lines(sweep.test, ledger)
    table = sweep.table.set_index("trial")
    names = [key.removeprefix("params.") for key in keys]
    in_order = [*ranked(ledger), *(trial for trial in ledger.trials if not trial.is_over)]
    return {
        "title": f"A sweep of {strategy}{model}",
        "progress": _progress(ledger),
        "cautions": ledger.warnings,
        "findings": findings,
        "charts": draw_sweep(ledger, sweep.table),
        "formula": score_formula(ledger),
        "header": [
            "trial",
            "outcome",
            "rank",
            "front",
            *names,
            *(HEADINGS.get(key, key) for key in _figures(ledger)),
        ],
        "rows": [_row(trial, table.loc[trial.name], ledger) for trial in in_order],
        "metrics": {
            key: text for key, text in ledger.card.meanings.items() if key in (*ledger.card.headline, "efr")
        },
        "failures": [trial for trial in ledger.trials if trial.status == "failed"],
        "script": Markup(SCRIPT),
        "script_hash": base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode(),
    }


def _progress(ledger: Ledger) -> str:
    counts = {
        "completed": ledger.count("completed"),
        "stopped early": ledger.count("stopped"),
        "failed": ledger.count("failed"),
        "to come": ledger.planned - ledger.ended,
    }
    listed = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"Trials: {listed}. Search: {ledger.rules.search}. Objective: {ledger.rules.objective}."


def _figures(ledger: Ledger) -> list[str]:
    return ["score", *ledger.card.headline, *ledger.card.means, "compute_seconds"]


def _test_lines(run: Run, ledger: Ledger) -> list[str]:
    initial, final = run.summary["initial"], run.summary["final"]
    return [
        f"{with_unit(key)}: {reading(key, initial[key])} before, {reading(key, final[key])} after"
        for key in ledger.card.headline
        if final[key] is not None
    ]


def _row(trial: Trial, row: pd.Series, ledger: Ledger) -> dict[str, Any]:
    """Each cell is its text, and the value that it is sorted by."""
    rank = "" if pd.isna(row["rank"]) else str(row["rank"])
    values = [
        as_text(trial.settings[key]) if key in trial.settings else "" for key in ledger.space.dimensions
    ]
    texts = [trial.name, outcome(trial, ledger), rank, "yes" * bool(row["pareto"]), *values]
    figures = [(reading(key, row[key]), "" if pd.isna(row[key]) else row[key]) for key in _figures(ledger)]
    return {
        "cells": [*((text, text) for text in texts), *figures],
        "wins": rank == "1" and row["verdict"] == LEARNED,
    }
