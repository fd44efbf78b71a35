"""The decision on a log, from runs whose every answer is known."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.deciding.advice import InventedRun
from sim.results.advice.writer import advise
from sim.results.decision.on_log import decide_on_log
from sim.results.decision.rule import Verdict
from sim.results.evidence.gaps import paired_gap

FROZEN = {"earlier": [0] * 60 + [1] * 40, "later": [0] * 30 + [1] * 20, "calibration": [1] * 50}


def run(earlier=0, later=0, lost=0, changed=0, tokens=100, **facts):
    """A run that fixes this many queries, or breaks them, and loses some judged and unjudged old ones."""

    def moved(before, count):
        after = list(before)
        for index in [index for index, right in enumerate(before) if right == (count < 0)][: abs(count)]:
            after[index] = not before[index]
        return [bool(each) for each in after]

    def rows(name, before, count, agreement=None):
        columns = {"set": name, "initial_correct": list(map(bool, before)), "correct": moved(before, count)}
        return pd.DataFrame(
            columns
            | {"agreement": agreement, "question": [f"{name}{agreement}{n}" for n in range(len(before))]}
        )

    old = FROZEN["calibration"]
    tests = [
        rows("later", FROZEN["later"], later),
        rows("calibration", old, -lost),
        rows("calibration", old, -changed, True),
    ]
    return InventedRun(
        queries=rows("", FROZEN["earlier"], earlier),
        later=pd.DataFrame(),
        held_out=pd.concat(tests, ignore_index=True),
        parts=["er"],
        updates={"tokens": tokens},
        **facts,
    )


@pytest.mark.parametrize(
    ("rows", "verdict", "label"),
    [
        # The later queries do not choose.
        ({"a": run(earlier=30, later=5), "b": run(earlier=10, later=25)}, Verdict.UPDATE, "a"),
        ({"a": run(earlier=30, later=-1), "b": run(earlier=10, later=25)}, Verdict.DO_NOT_UPDATE, "a"),
        # The budget.
        ({"a": run(earlier=30, later=20, lost=2), "b": run(earlier=10, later=9)}, Verdict.UPDATE, "b"),
        ({"a": run(earlier=30, later=20, lost=2)}, Verdict.DO_NOT_UPDATE, "a"),
        # Between equals, what changes fewer old answers, and then the cheaper.
        ({"a": run(30, 20, changed=9), "b": run(29, 9, changed=8)}, Verdict.UPDATE, "b"),
        ({"a": run(30, 9), "b": run(30, 9, tokens=99)}, Verdict.UPDATE, "b"),
        # A gain must be clear on one of the two parts.
        ({"a": run(earlier=30, later=1)}, Verdict.UPDATE, "a"),
        ({"a": run(earlier=2, later=1)}, Verdict.TOO_LITTLE_FEEDBACK, "a"),
        ({"a": run(earlier=1, later=3)}, Verdict.TOO_LITTLE_FEEDBACK, "a"),
        ({"a": run(earlier=-5, later=20), "b": run()}, Verdict.DO_NOT_UPDATE, "b"),
        ({"a": run(earlier=-1), "b": run(later=20, updates_once=True)}, Verdict.DO_NOT_UPDATE, "a"),
    ],
)
def test_the_earlier_part_chooses_and_the_later_one_can_only_say_no(rows, verdict, label):
    runs = {"any name": [run(learns=False)]} | {name: [row] for name, row in rows.items()}
    decision = decide_on_log(runs, budget=3)
    assert (decision.verdict, decision.row.label) == (verdict, label)
    sure = " ".join(advise(decision).reasons["How sure"])
    assert ("The budget held for a stream of 100 queries" in sure) == (verdict is Verdict.UPDATE)


def test_a_row_that_is_only_named_frozen_is_not_the_baseline():
    assert decide_on_log({"frozen": [run()], "er": [run(earlier=30, later=20)]}, budget=3) is None


def test_a_verdict_of_cannot_tell_is_neither_a_loss_nor_a_gain():
    unsure, other = run(earlier=30, later=20), run(earlier=20, later=20)
    for table, rows in ((unsure.held_out, range(50, 75)), (unsure.queries, range(90, 100))):
        table["correct"] = table["correct"].astype(object)
        table.loc[rows, "correct"] = None
    decision = decide_on_log({"frozen": [run(learns=False)], "a": [unsure], "b": [other]}, budget=3)
    row = decision.row
    assert (decision.strategy, row.lost, row.loss.queries, row.gain.queries) == ("a", 0, 25, 90)
    assert row.lead_over(decision.candidates[1]).points == pytest.approx(100 * 10 / 90)


def test_thumbs_down_are_no_gain_for_a_model_that_only_says_something_else():
    frozen, other = run(learns=False), run()
    frozen.queries.loc[:29, "rejected"] = "no"
    other.queries["correct"] = [None] * 30 + other.queries["correct"].tolist()[30:]
    gap = decide_on_log({"frozen": [frozen], "er": [other]}, budget=3).row.gain
    assert (gap.points, gap.queries) == (0, 70)


@pytest.mark.parametrize(("inputs", "copies", "seeds"), [(8, 1, 1), (60, 1, 1), (25, 6, 1), (200, 1, 3)])
def test_the_interval_holds_the_true_gain_95_times_in_100(inputs, copies, seeds):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        drawn = np.repeat(rng.choice([1, 0, -1], inputs, p=[0.3, 0.6, 0.1]), copies)
        luck = rng.normal(0, 0.1 * (seeds > 1), seeds)
        gap = paired_gap(pd.DataFrame(drawn[:, None] + luck), pd.Series(np.repeat(range(inputs), copies)))
        covered.append(abs(gap.points - 20) <= gap.margin)
    assert 0.92 <= np.mean(covered) <= 0.995
