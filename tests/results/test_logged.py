"""The yardstick against the log's own replies, on invented logs whose truth is known."""

import copy
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from benchmarks.deciding.advice import HABITS, Habits, invented
from sim.core.samples import Sample
from sim.metrics.builtin import METRICS
from sim.metrics.scorecard import Scorecard
from sim.results.advice import on_logged
from sim.results.advice.display import show
from sim.results.advice.phrases import as_cell, break_even, in_points
from sim.results.advice.tables import show_logged
from sim.results.advice.writer import advise
from sim.results.decision.on_log import decide_on_log
from sim.results.decision.rule import Verdict
from sim.results.evidence.gaps import paired_gap
from sim.results.evidence.logged import AgainstLogged
from sim.results.evidence.replies import Case, Replies
from sim.results.evidence.statistics import interval
from sim.scorers.judge import Judge
from sim.scorers.matching import Label
from strategies import Answer
from tests.support.logs import replies_of


def lead(inputs=None, **counts):
    """The lead of such a model over the logged replies."""
    replies = replies_of(inputs, **counts)
    return replies.lead_over(replies.logged)


def advice(gain, habits, start=None):
    rows, truth = invented(0, gain, habits, start, strategies=1)
    found = decide_on_log(rows, budget=3)
    return (
        found,
        " ".join(line for lines in advise(found).reasons.values() for line in lines),
        truth["strategy0"],
    )


@pytest.mark.parametrize(
    ("sample", "prediction", "case"),
    [
        (Sample("q", answers=("a",), logged="a"), "A", Case.KEPT),
        (Sample("q", answers=("a",), logged="a"), "b", Case.BROKE),
        (Sample("q", answers=("b",), logged="a"), "b", Case.FIXED),
        (Sample("q", answers=("b",), logged="a"), "c", Case.MISSED),
        (Sample("q", answers=("b",), logged="a"), "a", Case.REPEATED),
        (Sample("q", judged=False, rejected="a", logged="a"), "a", Case.REPEATED),
        (Sample("q", judged=False, rejected="a", logged="a"), "b", Case.AVOIDED),
        (Sample("q", judged=False, logged="a"), "a", Case.UNCHANGED),
        (Sample("q", judged=False, logged="None."), "none", Case.UNCHANGED),
        (Sample("q", judged=False, logged="a"), "b", Case.CHANGED),
    ],
)
def test_each_kind_of_feedback_sets_a_reply_beside_the_logged_one(sample, prediction, case):
    judge = Judge(Label(), abstention="none")
    (row,) = judge.rows(judge.outcomes([sample], [Answer(prediction)]))
    assert Replies.of([pd.DataFrame([row])]).cases[0].tolist() == [case]


@pytest.mark.parametrize(("on_right", "on_wrong"), [(0.1, 0.5), (0.5, 0.1), (0.3, 0.3)])
def test_the_gain_is_the_true_one_whichever_replies_get_more_feedback(on_right, on_wrong):
    # Of 7,000 right replies it breaks 700. Of 3,000 wrong ones it repeats 600, and fixes 1,800: +11 points.
    right, wrong = 7000 * on_right, 3000 * on_wrong
    counts = {"kept": 0.9 * right, "broke": 0.1 * right, "repeated": 0.2 * wrong}
    counts |= {"fixed": 0.6 * wrong / 3, "missed": 0.2 * wrong / 3, "avoided": 0.8 * wrong * 2 / 3}
    counts["changed"] = 0.1 * (7000 - right) + 0.8 * (3000 - wrong)
    counts["unchanged"] = 10_000 - sum(counts.values())
    found = lead(**{name: round(count) for name, count in counts.items()})
    assert (found.points, found.unknown) == (pytest.approx(11), 0)
    assert 0 < found.low < 11 < found.high and found.floor < 0


def test_bare_thumbs_down_are_evidence():
    known = {"kept": 90, "broke": 10, "fixed": 15, "missed": 5, "repeated": 5}
    # Beside the known +5, the 60 that it changes are fixed as often as the corrected ones: 3 times in 4.
    assert lead(**known, avoided=60).points == pytest.approx(100 * (5 + 45) / 185)
    assert lead(**known | {"repeated": 65}).points == pytest.approx(100 * 5 / 185)


@pytest.mark.parametrize(
    ("counts", "least", "most"),
    [
        # With no thumbs-up, each of the 30 unchecked changes may have broken a reply, or fixed one.
        ({"fixed": 20, "changed": 30, "unchanged": 50}, -10, 50),
        # With no correction, the 20 other replies may all be wrong, or right.
        ({"kept": 75, "broke": 5, "avoided": 20}, -5, 15),
        # If replies were logged only with feedback, the other 50 may all have been right, or wrong.
        ({"kept": 20, "broke": 5, "fixed": 25, "unrecorded": 50}, 10, 70),
        # If they were logged only with a correction, it may break all of the other 80.
        ({"fixed": 20, "unrecorded": 80}, -60, 100),
        # With thumbs-up alone, it breaks no right reply, so its 30 changes may all be fixes.
        ({"kept": 30, "changed": 30, "unchanged": 40}, 0, 30),
    ],
)
def test_what_the_feedback_cannot_tell_is_given_as_bounds(counts, least, most):
    found = lead(**counts)
    assert (found.points, found.points + found.unknown) == pytest.approx((least, most))
    assert found.low < least and most <= found.high and "±" not in in_points(found)


@pytest.mark.parametrize(("fixed", "broke"), [(3, 0), (8, 0), (14, 6), (17, 5), (60, 45), (70, 40)])
def test_with_every_reply_labelled_a_gain_is_clear_when_the_sign_test_says_so(fixed, broke):
    is_significant = binomtest(fixed, fixed + broke, alternative="greater").pvalue < 0.025
    found = lead(fixed=fixed, broke=broke, kept=100)
    assert found.is_clear_gain == (found.floor > 0) == is_significant


def test_two_repeated_errors_do_not_prove_that_it_fixes_nothing():
    assert not lead(kept=80, repeated=2, changed=30, unchanged=70).is_small


def test_copies_of_one_input_are_one_draw():
    assert lead(fixed=20, kept=20).is_clear_gain
    assert not lead([0] * 20 + list(range(1, 21)), fixed=20, kept=20).is_clear_gain


def test_a_model_that_only_beats_its_own_starter_is_not_advised():
    found, text, truth = advice(-20, HABITS["The same, 5% of it mistaken"], start=0.3)
    assert found.row.later.known.gap.is_clear_gain and found.verdict is Verdict.DO_NOT_UPDATE
    table = found.table.set_index("strategy")
    assert table["over_logged_low"]["strategy0"] < truth < table["over_logged_high"]["strategy0"] < 0
    assert table["later_gain"]["logged"] > table["later_gain"]["strategy0"] and "is clear" not in text


@pytest.mark.parametrize(
    ("habits", "words"),
    [(Habits(1, 1, 1), "The gain is clear"), (Habits(0, 1, 1), "The gain is clear"), (Habits(), "likely")],
)
def test_a_real_gain_is_advised_and_is_clear_only_if_no_assumption_is_needed(habits, words):
    found, text, _ = advice(15, habits)
    assert found.strategy == "strategy0" and words in text
    assert ("The gain is clear" in text) == (words != "likely")


@pytest.mark.parametrize("habits", [Habits(0, 0.3, 1), Habits(corrected=0), Habits(0.01, 0.02)])
def test_too_little_feedback_is_no_advice_against_updating(habits):
    assert advice(10, habits)[0].verdict is Verdict.TOO_LITTLE_FEEDBACK


def test_the_table_has_the_row_logged():
    rows, _ = invented(0, 15, Habits(), strategies=1)
    lines = {label: cells for label, *cells in show_logged(rows).lines()}
    assert list(lines) == ["queries", "logged", "frozen", "strategy0"]
    assert lines["logged"][:3] == lines["frozen"][:3] == ["100.0", "100.0", "0.0"]  # It wrote the log.


@pytest.mark.parametrize("differences", [[1, 0], [1, -1], [1, 1, 1], [1] * 9 + [0], [-1] * 30, [0, 0]])
def test_no_interval_reaches_past_what_is_possible(differences):
    gap = paired_gap(pd.DataFrame(differences), pd.Series(range(len(differences))))
    for text in (in_points(gap), str(as_cell(gap))):
        points, *others = map(float, re.findall(r"[+-]?\d+\.\d", text))
        ends = [points + others[0], points - others[0]] if "±" in text and others else others
        assert np.abs([points, *ends]).max() <= 100


def test_two_seeds_that_disagree_give_no_margin_of_hundreds_of_points():
    card = Scorecard(metrics=(METRICS["ukr"].definition(),))
    margin = interval([0, 100])[1]
    row = {"strategy": "er", "status": "completed", "seeds": 2, "ukr": 50, "ukr_ci": margin}
    table = pd.DataFrame([row | {"update_seconds": 3, "update_seconds_ci": 25}])
    (shown,) = show({"er": [SimpleNamespace(scorecard=card, completed=False)]}, table, pd.DataFrame())
    assert round(margin) == 635 and shown.lines() == [["er", "50.0 ±?", "3.0 ±?"]]
    assert "too wide" in shown.caption


@pytest.mark.parametrize(
    ("fixed", "broken", "words"), [(0, 20, "a loss on"), (90, 0.2, "a gain on"), (30, 10, "under 75%")]
)
def test_breaking_even_is_never_at_none_or_all_of_the_traffic(fixed, broken, words):
    assert words in break_even(fixed, broken)


def test_a_log_of_rated_replies_alone_is_told_where_its_gain_would_vanish():
    cases = [Case.KEPT] * 70 + [Case.BROKE] * 30 + [Case.FIXED] * 60 + [Case.REPEATED] * 40
    replies = Replies(pd.DataFrame({0: cases}), pd.Series(range(200)))
    # 60% of a third is 30% of two thirds.
    assert "under 67% of all" in " ".join(on_logged.reasons(AgainstLogged(None, replies, is_incumbent=True)))


@pytest.mark.parametrize(
    ("counts", "facts", "is_allowed"),
    [
        ({"fixed": 30, "repeated": 70}, {}, False),
        ({"fixed": 30, "repeated": 70, "kept": 2}, {}, False),
        ({"fixed": 30, "repeated": 70}, {"is_own_log": True}, False),
        ({"fixed": 30, "repeated": 70}, {"tests_old_skills": True}, False),
        ({"fixed": 30, "repeated": 70}, {"is_own_log": True, "tests_old_skills": True}, True),
        # It fixes 20% of the wrong replies, and breaks 30% or 10% of the right ones.
        ({"fixed": 60, "repeated": 240, "kept": 14, "broke": 6}, {}, False),
        ({"fixed": 60, "repeated": 240, "kept": 18, "broke": 2}, {}, True),
    ],
)
def test_a_log_of_complaints_is_not_beaten_just_by_differing(counts, facts, is_allowed):
    against = AgainstLogged(None, replies_of(**counts), is_incumbent=True, **facts)
    assert against.lead.is_clear_gain and not against.is_ruled_out
    assert against.allows_update == is_allowed
    assert ("hides what it breaks" in on_logged.verdict("er", against)) != is_allowed


@pytest.mark.parametrize(
    ("counts", "is_allowed"),
    [({"kept": 2, "broke": 1}, True), ({"kept": 9, "broke": 4, "fixed": 2}, False)],
)
def test_a_few_replies_rule_out_what_stays_behind_them(counts, is_allowed):
    against = AgainstLogged(None, replies_of(**counts), is_incumbent=False)
    assert not against.is_worse and against.allows_update == is_allowed


@pytest.mark.parametrize("is_incumbent", [False, True])
def test_a_lead_within_noise_is_never_called_better(is_incumbent):
    against = AgainstLogged(replies_of(kept=50, broke=4, fixed=5), None, is_incumbent)
    assert against.allows_update and "not shown to be better" in on_logged.verdict("er", against)


@pytest.mark.parametrize(
    ("habits", "expected"),
    [
        (Habits(0.01, 0.02, 1), Verdict.TOO_LITTLE_FEEDBACK),
        (Habits(corrected=0), Verdict.TOO_LITTLE_FEEDBACK),
        (Habits(0.2, 0, 0), Verdict.TOO_LITTLE_FEEDBACK),
        (Habits(), Verdict.DO_NOT_UPDATE),
    ],
)
def test_a_model_that_stays_as_it_was_is_ruled_out_only_if_it_had_enough_to_learn(habits, expected):
    frozen = invented(0, 0, habits, strategies=0)[0]["frozen"][0]
    idle = copy.copy(frozen)
    idle.facts = frozen.facts.model_copy(update={"learns": True})
    found = decide_on_log({"frozen": [frozen], "er": [idle]}, budget=3)
    assert found.row.held_out.is_small and found.verdict is expected


def test_bounds_as_wide_as_the_scale_are_not_shown():
    replies = replies_of(fixed=20, unrecorded=200)
    against = AgainstLogged(None, replies, is_incumbent=True)
    for text in (in_points(against.lead), str(as_cell(against.lead)), on_logged.verdict("er", against)):
        assert not re.search(r"\d\.\d", text)


@pytest.mark.parametrize(("earlier", "allowed"), [({"fixed": 4}, True), ({"fixed": 2}, False)])
def test_clearly_beating_a_twin_of_the_logged_model_is_enough_if_neither_part_is_behind(earlier, allowed):
    level = {"kept": 20, "broke": 3, "fixed": 4, "repeated": 2}
    parts = replies_of(**level | earlier), replies_of(**level)
    assert not AgainstLogged(*parts, is_incumbent=True).allows_update
    against = AgainstLogged(*parts, is_incumbent=True, beats_their_equal=True)
    assert against.allows_update == allowed == ("probably better" in on_logged.verdict("a", against))
