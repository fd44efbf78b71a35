"""Filling in the page."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sim.config.schema import WORKFLOW_SECTIONS
from sim.core.errors import InputError, without_credentials
from sim.core.files import write_whole
from sim.core.wording import figure
from sim.report.charts import draw_charts
from sim.report.drawing import Pen
from sim.report.examples import changed_queries, first_errors
from sim.report.fisher_page import fisher_content
from sim.report.labels import label_tables
from sim.report.subject import Subject, gather
from sim.report.templates import TEMPLATES, script
from sim.results.advice.steps import is_synthetic
from sim.results.directory import REPORT
from sim.results.display import show, show_run
from sim.results.fisher import FACTS, Fisher
from sim.results.run import Run
from sim.results.sweep import Sweep
from sim.results.sweep_state import SWEEP_STATE
from sim.results.writer import as_yaml

MOST_CURVES_AT_FIRST = 8
SYNTHETIC = "The data is synthetic: these numbers show the machinery, not how real models behave."


def write_report(directories: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Write one page about the saved results in `directories`, and return its path."""
    if out is None:
        alone = len(directories) == 1
        out = Path(directories[0], REPORT) if alone else f"report-{time.strftime('%Y%m%d-%H%M%S')}.html"
    path = Path(out).expanduser().absolute()
    path = path if path.suffix.lower() in (".html", ".htm") else path / REPORT
    # A lone surrogate, which JSON allows in users' text, has no UTF-8.
    page = _render(directories).encode("utf-8", errors="replace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, page)
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from error
    return path


def _render(directories: Sequence[str | Path]) -> str:
    if len(directories) == 1 and (Path(directories[0]).expanduser() / SWEEP_STATE).is_file():
        from sim.report.sweep_page import sweep_content  # Only this page needs Optuna.

        return TEMPLATES.get_template("sweep.html").render(sweep_content(Sweep(directories[0])))
    if len(directories) == 1 and (Path(directories[0]).expanduser() / FACTS).is_file():
        return TEMPLATES.get_template("fisher.html").render(fisher_content(Fisher(directories[0])))
    subject = gather(directories)
    first = next((run for run in subject.runs if run.completed), subject.runs[0])
    displays = show(subject.rows, subject.table, subject.differences)
    chosen = subject.decision and subject.decision.row
    single = len(subject.runs) == 1 and len(subject.rows) == 1
    frontier = next((each for each in displays if each.name == "frontier"), None)
    measured = (run.table.dropna(how="all").index for run in subject.runs)
    return TEMPLATES.get_template("page.html").render(
        first=first,
        single=single,
        seeds=len({run.summary["seed"] for run in subject.runs}),
        decision=subject.decision,
        cautions=_cautions(subject),
        displays=[show_run(first)] if single else [each for each in displays if each is not frontier],
        frontier=frontier,
        refusals=_refusals(subject),
        measured=set().union(*measured),
        card=subject.card,
        by_source=_by_source(subject),
        charts=draw_charts(subject),
        rows=[
            _row(Pen(index), label, runs) | {"is_chosen": label == chosen}
            for index, (label, runs) in enumerate(subject.rows.items())
        ],
        most_curves=MOST_CURVES_AT_FIRST,
        **script("search.js"),
    )


def _by_source(subject: Subject) -> str:
    """Return sentences that rank the rows by their last accuracy, with every source counted alike."""
    curves = {
        label: pd.concat(tables).groupby("episode")["accuracy"].mean()
        for label, runs in subject.rows.items()
        if (tables := [run.sources for run in runs if run.completed and len(run.sources)])
    }
    if not (curves and subject.baseline):
        return ""
    ranked = sorted(curves, key=lambda label: -curves[label].iloc[-1])
    listed = ", ".join(f"{label} {figure(curves[label].iloc[-1])}%" for label in ranked)
    first = figure(curves[ranked[0]].iloc[0])
    return (
        f"With every source counted alike, the accuracy was {first}% at first. In the end it was: {listed}."
    )


def _row(pen: Pen, label: str, runs: Sequence[Run]) -> dict[str, Any]:
    run = next((run for run in runs if run.completed), runs[0] if runs else None)
    if run is None:
        return {"label": label, "pen": pen, "run": None}
    settings = {name: value for name, value in run.config.items() if name not in WORKFLOW_SECTIONS}
    config = without_credentials(as_yaml(settings))
    return {
        "label": label,
        "pen": pen,
        "run": run,
        "changed": changed_queries(run),
        "errors": first_errors(run),
        "labels": label_tables(runs),
        "config": config,
    }


def _refusals(subject: Subject) -> list[tuple[str, list[Any]]]:
    return [
        (
            label,
            [
                run.summary["seed"],
                row.episode,
                row.errors,
                figure(row.gate_accuracy, "diverged"),
                figure(row.gate_floor if row.gate_floor > 0 else None),
                getattr(row, "gate_kind", "answerable"),
                figure(getattr(row, "gate_nfr", None)),
            ],
        )
        for label, runs in subject.rows.items()
        for run in runs
        for row in run.updates.itertuples()
        if row.refused
    ]


def _cautions(subject: Subject) -> list[str]:
    cautions = [
        f"{label}, seed {run.summary['seed']}: {run.summary['status']}. {run.summary.get('error', '')}"
        for label, runs in subject.rows.items()
        for run in runs
        if not run.completed
    ]
    if subject.baseline is None:
        cautions.append(
            "These runs differ in model, data, stream or test, so no paired differences are given."
        )
    if len(releases := sorted({run.summary["versions"]["evolvesim"] for run in subject.runs})) > 1:
        cautions.append(f"These runs are from evolvesim {' and '.join(releases)}, whose rules may differ.")
    for run in subject.runs:
        if is_synthetic(run):
            cautions.append(SYNTHETIC)
        cautions += run.summary.get("warnings", [])
    return list(dict.fromkeys(cautions))
