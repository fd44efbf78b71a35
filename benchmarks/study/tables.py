"""The tables of docs/study-qa.md, from the files in docs/study: python -m benchmarks.study.tables"""

from pathlib import Path

import pandas as pd

from benchmarks.study.blocks import markdown
from sim.core.wording import figure
from sim.metrics.builtin import METRICS
from sim.results.statistics import interval

FOLDER = Path(__file__).parents[2] / "docs/study"
SEVERE, NEARLY_NONE, FEW = 10, 3, 25
"""Points of `ukr` lost, twice, and percent of errors fixed. All were set before any run on the test sets."""
INNER_PRODUCT = ["er+ip_reg", "er+ip_optim", "mir+ip_reg+l2"]
OTHERS = ["finetune", "l2", "ewc", "er", "mir"]


def named(key):
    return METRICS[key].definition().name.replace(key, f"`{key}`")


def spread(values, decimals=1, signed=False):
    """A dash unless every seed has a value."""
    if values.isna().any():
        return "–"
    mean, width = interval(list(values))
    text = figure(mean, signed=signed, decimals=decimals)
    return f"{text} ± {width:.{decimals}f}" if round(width, decimals) else text


def verdict(values, sign, bound):
    """By the side of `bound` on which the whole 95% interval lies."""
    mean, width = interval(list(values))
    beyond = mean - bound if sign == ">" else bound - mean
    return "**holds**" if beyond > width else "**does not hold**" if beyond < -width else "cannot tell"


def by_seed(runs, key):
    return runs.pivot(index="seed", columns="strategy", values=key)[runs["strategy"].unique()]


def results(runs):
    columns = {"efr_mean": f"{named('efr')}, mean"} | {
        key: named(key) for key in ("ukr", "ekg", "far", "okg")
    }
    columns |= {"shift_ppm": "Shift", "update_seconds": "Seconds updating"}
    rows = [
        [f"`{label}`", *(spread(own[key], int("_" not in key or key == "efr_mean")) for key in columns)]
        for label, own in runs.groupby("strategy", sort=False)
    ]
    return markdown(["", *columns.values()], rows)


def claims(runs):
    """Those whose rows have been run."""
    needed = [*OTHERS, *INNER_PRODUCT, "er+ip_reg@strong", "mir+ip_reg+l2@strong"]
    needed += ["er@same-rate", "mir@same-rate"]
    lost, efr, shift = (
        by_seed(runs, key).reindex(columns=needed) for key in ("ukr_lost", "efr_mean", "shift_ppm")
    )
    least = shift[OTHERS].mean().idxmin()

    def keeps_more(claim, row, other):
        return claim, f"`ukr` of `{row}` − `{other}`", lost[other] - lost[row], ">", 0

    tests = [
        ("Fine-tuning forgets severely", "`ukr` lost", lost["finetune"], ">", SEVERE),
        ("L2 forgets severely", "`ukr` lost", lost["l2"], ">", SEVERE),
        keeps_more("Replay forgets less", "er", "finetune"),
        keeps_more("MIR forgets more than random replay", "er", "mir"),
        keeps_more("`ip_reg` keeps more than replay", "er+ip_reg", "er@same-rate"),
        keeps_more("… at the strongest weight", "er+ip_reg@strong", "er@same-rate"),
        keeps_more("With L2, it keeps more than MIR", "mir+ip_reg+l2", "mir@same-rate"),
        keeps_more("… at the strongest weights", "mir+ip_reg+l2@strong", "mir@same-rate"),
        ("`ip_optim` keeps nearly all", "`ukr` lost", lost["er+ip_optim"], "<", NEARLY_NONE),
        ("`ip_optim` fixes few errors", "mean `efr`", efr["er+ip_optim"], "<", FEW),
        *(
            (
                f"`{row}` moves the weights least",
                f"Shift − that of `{least}`",
                shift[row] - shift[least],
                "<",
                0,
            )
            for row in INNER_PRODUCT
        ),
    ]
    rows = [
        [claim, verdict(values, sign, bound), f"{measure} {sign} {bound}", spread(values)]
        for claim, measure, values, sign, bound in tests
        if values.notna().all()
    ]
    return markdown(["Claim", "Verdict", "Test", "Measured"], rows, text_columns=3)


def frontier(runs):
    ekg, far, auroc = (by_seed(runs, key) for key in ("ekg_at_equal_ukr", "far_at_equal_ukr", "auroc"))
    rows = []
    for label in ekg:
        gain = ekg[label].fillna(0) - ekg["er"]
        outcome = {"**holds**": "**yes**", "**does not hold**": "**no**"}.get(
            verdict(gain, ">", 0), "cannot tell"
        )
        against = ["", ""] if label == "er" else [outcome, spread(gain, signed=True)]
        reached = f"{ekg[label].count()} of {len(ekg)}"
        rows.append(
            [f"`{label}`", *against, reached, spread(ekg[label]), spread(far[label]), spread(auroc[label], 2)]
        )
    header = [
        "",
        "Beats replay?",
        "`ekg` − replay's",
        "Seeds that reach its `ukr`",
        named("ekg"),
        named("far"),
        "AUROC",
    ]
    return markdown(header, rows, text_columns=2)


def scored(trials):
    """With each run's `row` and `tag`, and whether it is its row's best."""
    trials = trials.assign(score=trials["efr_mean"] + trials["ukr"])
    trials[["row", "tag"]] = trials["strategy"].str.split("@", expand=True)
    return trials.assign(chosen=trials.index.isin(trials.groupby("row")["score"].idxmax()))


def tuning(trials):
    def cell(trial):
        text = f"{trial.tag}: {trial.efr_mean:.0f} + {trial.ukr:.0f}"
        return f"**{text}**" if trial.chosen else text

    rows = [
        [f"`{row}`", *map(cell, own.itertuples())] for row, own in scored(trials).groupby("row", sort=False)
    ]
    return markdown(["", *(f"Try {number}" for number in range(1, len(rows[0])))], rows)


def tables():
    runs = pd.read_csv(FOLDER / "runs.csv")
    return [results(runs), claims(runs), frontier(runs), tuning(pd.read_csv(FOLDER / "tuning.csv"))]


if __name__ == "__main__":
    print(*tables(), sep="\n")
