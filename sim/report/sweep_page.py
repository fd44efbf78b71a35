"""A sweep's page: its outcome, its table of trials and its charts."""

import math
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from sim.config.layers import read_yaml
from sim.core.wording import capitalised
from sim.metrics.scorecard import Scorecard
from sim.report.drawing import COLOURS, NUMBER, PAPER, Canvas, Chart
from sim.report.templates import script
from sim.results.advice import on_logged
from sim.results.advice.display import heading, show_run
from sim.results.advice.sweep_tables import as_text, outcome, score_formula
from sim.results.advice.tables import show_logged
from sim.results.decision.on_trials import best, on_front, ranked
from sim.results.decision.optuna_study import importance
from sim.results.decision.rule import Standing
from sim.results.storage.directory import CONFIG_FILE, slug
from sim.results.storage.space import Choice, Range
from sim.results.storage.sweep_state import SweepState, Trial
from sim.results.sweep import Sweep

STOPPED = "stopped early"
KINDS = {
    Standing.LEARNED: COLOURS[2],
    Standing.OVER_BUDGET: COLOURS[1],
    Standing.NOTHING: COLOURS[6],
    STOPPED: "#9a9a9a",
}
MOST_NUMBERED = 40
LONGEST_LABEL = 18


def sweep_content(sweep: Sweep) -> dict[str, Any]:
    """Return the variables of the template of a sweep's page."""
    state, config = sweep._state, read_yaml(sweep.path / CONFIG_FILE, "config")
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
        "charts": _draw(state, sweep.table),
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


@dataclass(frozen=True)
class Scale:
    """An axis that places a key's values between 0 and 1."""

    values: Choice | Range

    def place(self, value: object) -> float:
        """Return where `value` lies on the scale, from 0 to 1."""
        values = self.values
        if isinstance(values, Choice):
            return (values.values.index(value) + 0.5) / len(values.values)
        bend = math.log if values.log else float
        assert isinstance(value, int | float)
        return (bend(value) - bend(values.low)) / (bend(values.high) - bend(values.low))

    def ticks(self) -> dict[float, str]:
        """Return the labels of the scale's ticks, by their place."""
        values, shown = self.values, self.values.grid(5)
        if isinstance(values, Range) and values.log and values.high >= 100 * values.low:
            powers = range(math.ceil(math.log10(values.low)), math.floor(math.log10(values.high)) + 1)
            shown = [float(f"1e{power}") for power in powers[:: math.ceil(len(powers) / 5)]]
        texts = {self.place(value): as_text(value) for value in shown[:: math.ceil(len(shown) / 8)]}
        return {
            at: text if len(text) <= LONGEST_LABEL else "…" + text[-LONGEST_LABEL:]
            for at, text in texts.items()
        }


def _draw(state: SweepState, table: pd.DataFrame) -> dict[str, list[Chart]]:
    """Return the charts of a sweep's page, by section."""
    canvas = Canvas()
    trials = table.assign(number=[trial.number for trial in state.trials])
    trials = trials[trials["status"].isin(["completed", "stopped"])].copy()
    if trials.empty:
        return {}
    trials["kind"] = trials["verdict"].where(trials["status"] == "completed", STOPPED)
    scales = {key: Scale(values) for key, values in state.space.dimensions.items()}
    for key, scale in scales.items():
        settings = [state.trials[number - 1].settings for number in trials["number"]]
        trials[key] = [scale.place(point[key]) if key in point else math.nan for point in settings]
    _fronts(canvas, trials, state)
    _coordinates(canvas, trials, scales, state)
    _effects(canvas, trials, scales, importance(state), state.scorecard)
    return canvas.sections


def _fronts(canvas: Canvas, trials: pd.DataFrame, state: SweepState) -> None:
    kept, x = state.scorecard.kept, state.scorecard.kept.key
    axis = [
        (metric.key, capitalised(metric.title), metric.label, metric.sign)
        for metric in state.scorecard.learning[:1]
    ]
    for y, title, label, sign in [*axis, ("score", f"The score, {score_formula(state)}", "score", 1)]:
        if (shown := trials.dropna(subset=[y])).empty:
            continue
        with canvas.chart("fronts", f"{title}, against {kept.title}", height=3.0) as axes:
            learners = shown[shown["kind"].isin([Standing.LEARNED, Standing.OVER_BUDGET])].sort_values(x)
            points = zip(kept.sign * learners[x], sign * learners[y], strict=True)
            front = learners.loc[on_front(list(points))]
            axes.plot(front[x], front[y], color="black", linewidth=1, gid=f"row-front-{y}")
            _points(axes, shown, x, y, numbered=len(shown) <= MOST_NUMBERED)
            if (limit := _budget_limit(state)) is not None:
                axes.axvline(limit, color="black", linestyle=":", linewidth=1, label="budget")
            axes.set(xlabel=kept.label, ylabel=label)
            axes.margins(0.08)
            axes.legend(
                ncols=3,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                fontsize=7,
                markerscale=0.6,
                columnspacing=1,
            )


def _budget_limit(state: SweepState) -> float | None:
    """Return where the budget ends, if that is the same for all completed trials."""
    kept, budget = state.scorecard.kept, state.rules.budget
    starts = {trial.reports[-1].initial[kept.key] for trial in state.trials if trial.status == "completed"}
    if state.rules.objective == "weighted" or len(starts) != 1:
        return None
    start = starts.pop() or 0
    return start - kept.sign * budget * (1 if kept.is_percentage else abs(start) / 100)


def _points(axes: Axes, trials: pd.DataFrame, x: str, y: str, numbered: bool) -> None:
    # Worst first, so that the best trials lie on top.
    for kind, colour in reversed(KINDS.items()):
        group = trials[trials["kind"] == kind].sort_values("rank", ascending=False)
        for index, (_, row) in enumerate(group.iterrows()):
            place, size = (row[x], row[y]), 10 if numbered else 6
            layer: dict[str, Any] = {"zorder": 3 + len(axes.lines)}
            axes.plot(
                *place,
                "o",
                ms=size,
                color=colour,
                mec="white",
                mew=0.5,
                label="" if index else str(kind),
                **layer,
            )
            if numbered:
                axes.text(row[x], row[y], row["number"], **NUMBER, **layer)


def _coordinates(canvas: Canvas, trials: pd.DataFrame, scales: dict[str, Scale], state: SweepState) -> None:
    placed, scales = trials.copy(), dict(scales)
    for key in trials[list(state.scorecard.headline)].dropna(axis=1):
        low, high = trials[key].min(), trials[key].max()
        span = (
            Range(low=low * 0.98, high=high * 1.02, log=True)
            if low > 0
            else Range(low=low - 1, high=high + 1)
        )
        span = Range(low=0, high=100) if state.scorecard.by_key[key].is_percentage else span
        scales[key] = Scale(span)
        placed[key] = trials[key].map(scales[key].place)
    with canvas.chart("coordinates", "Parallel coordinates", wide=True) as axes:
        for _, row in placed.sort_values("rank", ascending=False, na_position="first").iterrows():
            first = pd.notna(row["rank"]) and row["rank"] == 1
            style = {"linewidth": 3, "alpha": 1} if first else {"linewidth": 1.2, "alpha": 0.65}
            axes.plot(row[list(scales)].to_numpy(float), color=KINDS[row["kind"]], **style)
        backing = {"facecolor": PAPER, "edgecolor": "none", "alpha": 0.75, "pad": 0.5}
        for position, scale in enumerate(scales.values()):
            axes.axvline(position, color="black", linewidth=0.8)
            for height, text in scale.ticks().items():
                axes.text(position + 0.04, height, text, size=7, va="center", bbox=backing)
        names = [
            fill(metric.name, 12)
            if (metric := state.scorecard.by_key.get(key))
            else key.removeprefix("params.").replace(".", "\n")
            for key in scales
        ]
        axes.set(xticks=range(len(scales)), xticklabels=names, yticks=[], ylim=(-0.05, 1.05))
        axes.grid(False)
        axes.spines[:].set_visible(False)


def _effects(
    canvas: Canvas, trials: pd.DataFrame, scales: dict[str, Scale], shares: dict[str, float], card: Scorecard
) -> None:
    if shares:
        with canvas.chart(
            "effects", "Importance of each value", wide=True, height=0.6 + 0.3 * len(shares)
        ) as axes:
            bars = axes.barh(list(shares), [100 * share for share in shares.values()], color=COLOURS[0])
            axes.bar_label(bars, fmt="%.0f%%", padding=3)
            axes.set(xlim=(0, 108), xticks=[])
            axes.invert_yaxis()
    for y in ("score", card.kept.key):
        for key, scale in scales.items():
            with canvas.chart("effects", f"{heading(y, card)} by {key.removeprefix('params.')}") as axes:
                _points(axes, trials.dropna(subset=[key]), key, y, numbered=False)
                ticks = scale.ticks()
                axes.set(
                    xticks=list(ticks),
                    xticklabels=list(ticks.values()),
                    xlim=(-0.06, 1.06),
                    ylabel=heading(y, card),
                )
                if sum(map(len, ticks.values())) > 36:
                    axes.tick_params("x", labelrotation=30)
