"""The page on question answering, its saved runs and its config agree."""

from types import SimpleNamespace

import pandas as pd
import pytest

from benchmarks.study import tables
from benchmarks.study.collect import at_equal_ukr
from sim.workflows.compare.plan import plan_comparison
from tests.support.command import ROOT


def configs(source):
    return {row.label: row.config for row in plan_comparison(source, [], None, None).rows}


def test_the_page_shows_the_saved_runs():
    page = (ROOT / "docs/study-qa.md").read_text()
    assert [table for table in tables.tables() if table not in page] == []


def test_every_row_has_three_seeds():
    seeds = pd.read_csv(tables.FOLDER / "runs.csv").groupby("strategy")["seed"].agg(sorted)
    assert seeds.to_dict() == {label: [0, 1, 2] for label in configs("study") if label in seeds}


def test_each_row_had_three_tries_and_takes_its_best():
    study, tried = configs("study"), configs(ROOT / "benchmarks/study/tuning.yaml")
    trials = tables.scored(pd.read_csv(tables.FOLDER / "tuning.csv"))
    assert list(trials["strategy"]) == list(tried)
    assert {config.eval.pool for config in tried.values()} == {"validation"}
    tuned = [label for label in study if label not in ("frozen", "offline") and "@" not in label]
    assert trials["row"].value_counts().to_dict() == dict.fromkeys(tuned, 3)
    for best in trials[trials["chosen"]].itertuples():
        used, winner = study[best.row], tried[best.strategy]
        assert (used.update, used.params) == (winner.update, winner.params)


# Of 4, 5 and 6, the interval is 5 ± 4.303 / √3, which is 2.52 to 7.48.
@pytest.mark.parametrize(
    ("sign", "bound", "expected"),
    [
        (">", 2.5, "**holds**"),
        (">", 2.6, "cannot tell"),
        (">", 7.5, "**does not hold**"),
        ("<", 7.5, "**holds**"),
        ("<", 7.4, "cannot tell"),
        ("<", 2.5, "**does not hold**"),
    ],
)
def test_a_verdict_needs_the_whole_interval(sign, bound, expected):
    assert tables.verdict([4, 5, 6], sign, bound) == expected


def curve(*points):
    frontier = pd.DataFrame(points, columns=["threshold", "ukr", "ekg", "far"]).assign(model="final")
    return SimpleNamespace(frontier=frontier)


def test_a_curve_is_read_at_the_ukr_that_replay_serves():
    # Thresholds are margins, so abstaining above 0 is abstaining above -1.
    replay = curve((1, 70, 10, 1), (-1, 65, 20, 5), (-2, 50, 60, 30))
    better = curve((3, 70, 20, 1), (2, 66, 45, 4), (1, 65, 45, 8), (0, 64, 90, 9))
    assert list(at_equal_ukr(better, replay).values()) == [65, 45, 4]
    assert at_equal_ukr(curve((0, 59, 90, 9)), replay)["ekg_at_equal_ukr"] is None
