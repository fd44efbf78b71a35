"""Frontiers of `guarded` and `er`, on one test: python benchmarks/methods/guarded_picture.py FILE DIR..."""

import sys

from matplotlib.figure import Figure

from sim import Comparison

COLOURS = {"guarded": "#0072b2", "er": "#d55e00"}
NAMES = {"guarded": "guarded", "er": "replay (er)"}
AXES = {"ukr": "Upstream accuracy, % (ukr)", "far": "Answerable questions declined, % (far)"}


def draw(axes, x, rows):
    first = rows["guarded"][0].frontier.query("model == 'initial'")
    axes.plot(x, "ekg", data=first, color="#777777", linestyle="--", label="as deployed")
    for label, runs in rows.items():
        for run in runs:
            name = NAMES[label] if run is runs[0] else "_"
            curve, served = run.frontier.query("model == 'final'"), run.summary["final"]
            axes.plot(x, "ekg", data=curve, color=COLOURS[label], linewidth=1.2, label=name)
            axes.plot(served[x], served["ekg"], "o", color=COLOURS[label], mec="white", ms=8, zorder=3)
    axes.set(xlabel=AXES[x], ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def main(file, *folders):
    found = {label: runs for folder in folders for label, runs in Comparison(folder).runs.items()}
    rows = {label: found[label] for label in COLOURS}
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    draw(left, "ukr", rows)
    draw(right, "far", rows)
    left.set(xlim=(30, 80), ylabel="Unanswerable ones declined, % (ekg)")
    right.set(xlim=(0, 60))
    right.legend(frameon=False, loc="lower right")
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
