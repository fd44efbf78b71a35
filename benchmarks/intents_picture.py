"""The README's picture, from a comparison on `intents`: python benchmarks/intents_picture.py DIR FILE"""

import sys

from matplotlib.figure import Figure

from sim import Comparison

ROWS = {"finetune": ("Plain fine-tuning", "#d55e00"), "er@all": ("Replay of all labels", "#0072b2")}


def draw(comparison):
    figure, run = Figure((8, 2.6), dpi=130, layout="constrained"), comparison.runs["finetune"][0]
    metrics = comparison.metrics
    for axes, key in zip(figure.subplots(1, 2, sharey=True), ("ukr", "okg"), strict=True):
        for label, (name, colour) in ROWS.items():
            curve = metrics[metrics["strategy"] == label].groupby("episode")[key].mean().dropna()
            axes.plot(curve.index * run.config["stream"]["size"], curve, "o-", ms=3, color=colour, label=name)
        axes.set(
            title=f"{run.scorecard.by_key[key].title.capitalize()}, %", xlabel="Queries served", ylim=(0, 103)
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
    return figure


if __name__ == "__main__":
    draw(Comparison(sys.argv[1])).savefig(sys.argv[2])
