"""The pictures that the manual shows of the study, each made from a task's saved results."""

from collections.abc import Callable

from matplotlib.figure import Figure

from benchmarks.study import saved
from benchmarks.study.prediction import BASELINE
from sim.metrics.builtin import METRICS
from sim.report.drawing import COLOURS
from sim.resolve.load import load_config

CURVES = {"guarded": "guarded", "finetune": "Fine-tuning", "er@all": "Replay of all labels"}
OTHERS = "The other strategies"
DOTS = {"guarded": COLOURS[0], "offline": COLOURS[2], OTHERS: COLOURS[1]}


def curves() -> Figure:
    """Draw old and new skills over the stream of `intents`, as means with the range of the seeds."""
    figure, table = Figure((8, 2.6), dpi=130, layout="constrained"), saved.read("intents", "curves")
    table["queries"] = table["episode"] * load_config("intents").stream.size
    for axes, key in zip(figure.subplots(1, 2), ("ukr", "okg"), strict=True):
        for (label, name), colour in zip(CURVES.items(), COLOURS, strict=False):
            points = table[table["strategy"] == label].groupby("queries")[key].agg(["mean", "min", "max"])
            axes.plot(points["mean"], "o-", ms=3, color=colour, label=name)
            axes.fill_between(points.index, points["min"], points["max"], color=colour, alpha=0.15, lw=0)
        axes.set(title=f"{METRICS[key].title.capitalize()}, %", xlabel="Queries served", ylim=(None, 100))
    return _styled(figure)


def refusals() -> Figure:
    """Draw how many unanswerable and how many answerable questions each run of `qa` declines at its end."""
    figure, runs = Figure((6, 3.2), dpi=130, layout="constrained"), saved.complete("qa", "runs")
    axes, rows = figure.subplots(), runs[runs["strategy"] != BASELINE]
    names = rows["strategy"].where(rows["strategy"].isin(DOTS), OTHERS)
    axes.axline((0, 0), slope=1, color="grey", ls="--", lw=1, label="Declining at random")
    for name, colour in DOTS.items():
        axes.plot("far", "ekg", "o", data=rows[names == name], color=colour, mec="white", ms=7, label=name)
    axes.set(xlabel="Answerable questions declined, %", ylabel="Unanswerable ones declined, %")
    return _styled(figure)


def _styled(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[-1].legend(frameon=False, loc="lower right")
    return figure


PICTURES: dict[str, Callable[[], Figure]] = {"intents.png": curves, "qa.png": refusals}
"""Each picture, by its file in docs."""
