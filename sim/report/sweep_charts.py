"""The charts of a sweep's page."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from sim.metrics import PERPLEXITIES, with_unit
from sim.report.drawing import COLOURS, NUMBER, Canvas, Chart
from sim.tuning.ledger import Ledger
from sim.tuning.objective import LEARNED, NOTHING, OVER_BUDGET, on_front
from sim.tuning.search import importance
from sim.tuning.space import Choice, Range
from sim.tuning.tables import as_text, score_formula, upward

STOPPED = "stopped early"
KINDS = {LEARNED: COLOURS[2], OVER_BUDGET: COLOURS[1], NOTHING: COLOURS[6], STOPPED: "#9a9a9a"}
LEARNING = {"ekg": "Declining unanswerable questions", "reply_ppl": "Perplexity of replies"}
MOST_NUMBERED = 40
LONGEST_LABEL = 18


@dataclass(frozen=True)
class Scale:
    """Where a key's values lie between 0 and 1."""

    values: Choice | Range

    def place(self, value: object) -> float:
        values = self.values
        if isinstance(values, Choice):
            return (values.values.index(value) + 0.5) / len(values.values)
        bend = math.log if values.log else float
        assert isinstance(value, int | float)
        return (bend(value) - bend(values.low)) / (bend(values.high) - bend(values.low))

    def ticks(self) -> dict[float, str]:
        values, shown = self.values, self.values.grid(5)
        if isinstance(values, Range) and values.log and values.high >= 100 * values.low:
            powers = range(math.ceil(math.log10(values.low)), math.floor(math.log10(values.high)) + 1)
            shown = [float(f"1e{power}") for power in powers[:: math.ceil(len(powers) / 5)]]
        texts = {self.place(value): as_text(value) for value in shown[:: math.ceil(len(shown) / 8)]}
        return {
            at: text if len(text) <= LONGEST_LABEL else "…" + text[-LONGEST_LABEL:]
            for at, text in texts.items()
        }


def draw_sweep(ledger: Ledger, table: pd.DataFrame) -> dict[str, list[Chart]]:
    canvas = Canvas()
    trials = table.assign(number=[trial.number for trial in ledger.trials])
    trials = trials[trials["status"].isin(["completed", "stopped"])].copy()
    if trials.empty:
        return {}
    trials["kind"] = trials["verdict"].where(trials["status"] == "completed", STOPPED)
    scales = {key: Scale(values) for key, values in ledger.space.dimensions.items()}
    for key, scale in scales.items():
        settings = [ledger.trials[number - 1].settings for number in trials["number"]]
        trials[key] = [scale.place(own[key]) if key in own else math.nan for own in settings]
    _fronts(canvas, trials, ledger)
    _coordinates(canvas, trials, scales, ledger)
    _effects(canvas, trials, scales, importance(ledger), ledger.card.kept)
    return canvas.sections


def _fronts(canvas: Canvas, trials: pd.DataFrame, ledger: Ledger) -> None:
    x, learned = ledger.card.kept, ledger.card.learned
    titles = {learned: LEARNING[learned], "score": f"The score, {score_formula(ledger)}"}
    for y, title in titles.items():
        if (shown := trials.dropna(subset=[y])).empty:
            continue
        with canvas.chart("fronts", f"{title}, against {x}", height=3.0) as axes:
            learners = shown[shown["kind"].isin([LEARNED, OVER_BUDGET])].sort_values(x)
            points = zip(upward(x) * learners[x], upward(y) * learners[y], strict=True)
            front = learners.loc[on_front(list(points))]
            axes.plot(front[x], front[y], color="#333333", linewidth=1, gid=f"row-front-{y}")
            _points(axes, shown, x, y, numbered=len(shown) <= MOST_NUMBERED)
            if (limit := _budget_limit(ledger)) is not None:
                axes.axvline(limit, color="#333333", linestyle=":", linewidth=1, label="budget")
            axes.set(xlabel=with_unit(x), ylabel=y if y == "score" else with_unit(y))
            axes.margins(0.08)
            axes.legend(
                ncols=3,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                fontsize=7,
                markerscale=0.6,
                columnspacing=1,
            )


def _budget_limit(ledger: Ledger) -> float | None:
    """Where the budget ends, if that is the same for all completed trials."""
    key, budget = ledger.card.kept, ledger.rules.budget
    starts = {trial.reports[-1].initial[key] for trial in ledger.trials if trial.status == "completed"}
    if ledger.rules.objective == "weighted" or len(starts) != 1:
        return None
    start = starts.pop() or 0
    return start * (1 + budget / 100) if key in PERPLEXITIES else start - budget


def _points(axes: Axes, trials: pd.DataFrame, x: str, y: str, numbered: bool) -> None:
    # Worst first, so that the best trials lie on top.
    for kind, colour in reversed(KINDS.items()):
        group = trials[trials["kind"] == kind].sort_values("rank", ascending=False)
        for index, (_, row) in enumerate(group.iterrows()):
            place, size = (row[x], row[y]), 10 if numbered else 6
            layer: dict[str, Any] = {"zorder": 3 + len(axes.lines)}
            axes.plot(
                *place, "o", ms=size, color=colour, mec="white", mew=0.5, label=kind * (not index), **layer
            )
            if numbered:
                axes.text(row[x], row[y], row["number"], **NUMBER, **layer)


def _coordinates(canvas: Canvas, trials: pd.DataFrame, scales: dict[str, Scale], ledger: Ledger) -> None:
    placed, scales = trials.copy(), dict(scales)
    for key in trials[list(ledger.card.headline)].dropna(axis=1):
        low, high = trials[key].min() * 0.98, trials[key].max() * 1.02
        span = Range(low=low, high=high, log=True) if key in PERPLEXITIES else Range(low=0, high=100)
        scales[key] = Scale(span)
        placed[key] = trials[key].map(scales[key].place)
    with canvas.chart("coordinates", "Parallel coordinates", wide=True) as axes:
        for _, row in placed.sort_values("rank", ascending=False, na_position="first").iterrows():
            first = pd.notna(row["rank"]) and row["rank"] == 1
            style = {"linewidth": 3, "alpha": 1} if first else {"linewidth": 1.2, "alpha": 0.65}
            axes.plot(row[list(scales)].to_numpy(float), color=KINDS[row["kind"]], **style)
        backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5}
        for position, scale in enumerate(scales.values()):
            axes.axvline(position, color="#333333", linewidth=0.8)
            for height, text in scale.ticks().items():
                axes.text(position + 0.04, height, text, size=7, va="center", bbox=backing)
        names = [key.removeprefix("params.").replace(".", "\n") for key in scales]
        axes.set(xticks=range(len(scales)), xticklabels=names, yticks=[], ylim=(-0.05, 1.05))
        axes.grid(False)
        axes.spines[:].set_visible(False)


def _effects(
    canvas: Canvas, trials: pd.DataFrame, scales: dict[str, Scale], shares: dict[str, float], kept: str
) -> None:
    if shares:
        with canvas.chart(
            "effects", "Importance of each value", wide=True, height=0.6 + 0.3 * len(shares)
        ) as axes:
            bars = axes.barh(list(shares), [100 * share for share in shares.values()], color=COLOURS[0])
            axes.bar_label(bars, fmt="%.0f%%", padding=3)
            axes.set(xlim=(0, 108), xticks=[])
            axes.invert_yaxis()
    for y in ("score", kept):
        for key, scale in scales.items():
            with canvas.chart("effects", f"{y} by {key.removeprefix('params.')}") as axes:
                _points(axes, trials.dropna(subset=[key]), key, y, numbered=False)
                ticks = scale.ticks()
                axes.set(xticks=list(ticks), xticklabels=list(ticks.values()), xlim=(-0.06, 1.06), ylabel=y)
                if sum(map(len, ticks.values())) > 36:
                    axes.tick_params("x", labelrotation=30)
