"""A comparison as a row for each run, without any of its data: python -m benchmarks.study.collect DIR FILE"""

import sys

import pandas as pd

from sim import Comparison

REPLAY = "er"


def at_equal_ukr(run, replay):
    """The best `ekg`, and its `far`, at no less `ukr` than replay has without a shift of its threshold."""
    level = replay.frontier.query("model == 'final' and threshold <= 0")["ukr"].iloc[0]
    points = run.frontier.query("model == 'final'")
    reached = points[points["ukr"] >= level - 1e-9].sort_values(["ekg", "far"], ascending=[False, True])
    best = reached.iloc[0] if len(reached) else {"ekg": None, "far": None}
    return {"equal_ukr": level, "ekg_at_equal_ukr": best["ekg"], "far_at_equal_ukr": best["far"]}


def row(label, run, replay):
    summary, shift = run.summary, run.weight_shift
    values = {"strategy": label, "seed": summary["seed"], "efr_mean": summary["mean"]["efr"]}
    values |= {key: summary["final"][key] for key in ("ukr", "ekr", "ekg", "okr", "okg", "far", "csr")}
    values["ukr_lost"] = summary["initial"]["ukr"] - summary["final"]["ukr"]
    values["shift_ppm"] = 1e6 * (shift["mean_shift"] * shift["size"]).sum() / shift["size"].sum()
    values["conflict"] = run.updates.reindex(columns=["conflict"])["conflict"].mean()
    if len(run.margins) and replay:
        values |= run.frontier_table.loc["final"].to_dict() | at_equal_ukr(run, replay)
    return values | {f"{phase}_seconds": summary["seconds"][phase] for phase in ("update", "total")}


def collect(comparison):
    replays = {run.summary["seed"]: run for run in comparison.runs.get(REPLAY, ()) if run.completed}
    return pd.DataFrame(
        row(label, run, replays.get(run.summary["seed"]))
        for label, runs in comparison.runs.items()
        for run in runs
        if run.completed
    )


if __name__ == "__main__":
    collect(Comparison(sys.argv[1])).round(3).to_csv(sys.argv[2], index=False)
