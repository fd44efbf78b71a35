"""What a sweep's page says."""

from typing import Any

import pandas as pd

from sim.config.layers import read_yaml
from sim.report.sweep_charts import draw_sweep
from sim.report.templates import script
from sim.results.advice import on_logged
from sim.results.advice.tables import show_logged
from sim.results.decision.rule import Standing
from sim.results.directory import CLAIM, slug
from sim.results.display import heading, show_run
from sim.results.objective import best, ranked
from sim.results.sweep import Sweep
from sim.results.sweep_state import SweepState, Trial
from sim.results.sweep_tables import as_text, outcome, score_formula


def sweep_content(sweep: Sweep) -> dict[str, Any]:
    """Return the variables of the template of a sweep's page."""
    state, config = sweep._state, read_yaml(sweep.path / CLAIM, "config")
    keys, chosen = list(state.space.dimensions), best(state)
    strategy = "strategies" if "strategy" in keys else slug(config["strategy"])
    model = "" if "model.name" in keys else f" on {config['model']['name']}"
    findings = {"Outcome": [sweep.conclusion]}
    if chosen:
        findings["Its values"] = [f"{key} = {as_text(value)}" for key, value in chosen.settings.items()]
    row = sweep.decision.row if sweep.decision else None
    if row and row.logged:
        findings[on_logged.HEADING] = list(on_logged.reasons(row.logged))
    table = sweep.table.set_index("trial")
    names = [key.removeprefix("params.") for key in keys]
    in_order = [*ranked(state), *(trial for trial in state.trials if not trial.is_over)]
    return {
        "title": f"A sweep of {strategy}{model}",
        "progress": _progress(state),
        "cautions": state.warnings,
        "findings": findings,
        "test": show_run(sweep.test) if sweep.test else None,
        "logged": show_logged({row.label: row.runs}) if row else None,
        "charts": draw_sweep(state, sweep.table),
        "formula": score_formula(state),
        "header": [
            "Trial",
            "Outcome",
            "Rank",
            "Front",
            *names,
            *(heading(key, state.scorecard) for key in _figures(state)),
        ],
        "rows": [_row(trial, table.loc[trial.name], state) for trial in in_order],
        "metrics": {
            state.scorecard.by_key[key].name: text
            for key, text in state.scorecard.meanings.items()
            if key in (*state.scorecard.headline, *state.scorecard.means.values())
        },
        "failures": [trial for trial in state.trials if trial.status == "failed"],
        **script("sort.js"),
    }


def _progress(state: SweepState) -> str:
    counts = {
        "completed": state.count("completed"),
        "stopped early": state.count("stopped"),
        "failed": state.count("failed"),
        "to come": state.planned - state.ended,
    }
    listed = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"Trials: {listed}. Search: {state.rules.search}. Objective: {state.rules.objective}."


def _figures(state: SweepState) -> list[str]:
    return ["score", *state.scorecard.headline, *state.scorecard.means, "compute_seconds"]


def _row(trial: Trial, row: pd.Series, state: SweepState) -> dict[str, Any]:
    """Return a trial's row, in which each cell is its text and the value that it is sorted by."""
    rank = "" if pd.isna(row["rank"]) else str(row["rank"])
    values = [as_text(trial.settings[key]) if key in trial.settings else "" for key in state.space.dimensions]
    texts = [trial.name, outcome(trial, state), rank, "yes" if row["pareto"] else "", *values]
    figures = [
        (state.scorecard.reading(key, row[key]), "" if pd.isna(row[key]) else row[key])
        for key in _figures(state)
    ]
    return {
        "cells": [*((text, text) for text in texts), *figures],
        "wins": rank == "1" and row["verdict"] == Standing.LEARNED,
    }
