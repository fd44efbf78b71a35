"""A sweep's overhead beside its trials' compute: python benchmarks/costs/trial_overhead.py SWEEP_DIR

Compute is a trial's serving, training and evaluating. Overhead is the rest of the time for which it held
its team: from the end of the team's last trial or, for a team's first trial, from its own start.
"""

import sys

import sim


def main(directory: str) -> None:
    sweep = sim.Sweep(directory)
    trials = sweep.table.query("status in ('completed', 'stopped')").sort_values("ended")
    team_came_free = trials.groupby("team")["ended"].shift()
    trials["processes"] = team_came_free.isna().map({True: "new", False: "reused"})
    trials["overhead_seconds"] = trials["ended"] - team_came_free.fillna(trials["started"])
    trials["overhead_seconds"] -= trials["compute_seconds"]
    seconds = ["compute_seconds", "overhead_seconds"]
    totals = trials.groupby("processes")[seconds].sum()
    totals.loc["all"] = totals.sum()
    for table in (trials.set_index(["trial", "status", "processes"])[seconds], totals):
        share = 100 * table["overhead_seconds"] / table["compute_seconds"]
        print(table.assign(overhead_percent=share).round(1).to_string(), end="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
