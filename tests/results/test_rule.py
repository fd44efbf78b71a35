"""The rule of every decision, on candidates that are plain figures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.results.decision.rule import Candidate, Verdict, decide
from sim.results.evidence.gaps import Gap, estimate
from sim.results.evidence.logged import AgainstLogged
from tests.support.logs import replies_of

BETTER = AgainstLogged(None, replies_of(kept=100, fixed=40), is_incumbent=True)
WORSE = AgainstLogged(None, replies_of(kept=60, broke=40, repeated=30), is_incumbent=True)
LEVEL = AgainstLogged(None, replies_of(kept=20, broke=3, fixed=4, repeated=5), is_incumbent=True)


def gap(points, margin=2, queries=200):
    return Gap(points, margin / 2, margin, queries)


def row(label="a", gain=20, lost=0, **more):
    """A candidate on one seed, whose lead over another has a standard error of 1.4."""
    figures = {"gain": gap(gain), "has_learned": gain > 2, "loss": gap(lost), "sampling_error": 1}
    return Candidate(label=label, gain_by_seed={0: gain}, **figures | more)


@pytest.mark.parametrize(
    ("rows", "chosen"),
    [
        ([row("a", 20), row("b", 30, lost=3), row("c", 40, lost=3.1)], "b"),
        ([row("a", 29), row("b", 30, lost=1)], "a"),
        ([row("a", 28), row("b", 30, lost=1)], "b"),
        ([row("a", 30), row("b", 29, lost=1, tokens=9, starts_over=True)], "b"),
        ([row("a", 30), row("b", 28.2, starts_over=True)], "b"),
        ([row("a", 30, starts_over=True), row("b", 29.5, lost=-1, starts_over=True)], "a"),
        ([row("a", 30, lost=9, is_loss_inflated=True), row("b", 20)], "a"),
        ([row("a", 30), row("b", 27, starts_over=True)], "a"),
        ([row("a", 30, tokens=2), row("b", 29, tokens=1)], "b"),
        ([row("a", 20), row("b", 90, is_bound=True), row("c", 90, has_updated=False)], "a"),
        ([row("a", 90, is_bound=True), row("b", 0, has_updated=False)], "a"),
        ([row("a", 90, logged=WORSE), row("b", 20, logged=BETTER)], "b"),
        # Held-out queries only test the choice, and so do the logged replies to them.
        ([row("a", 90, held_out=gap(5), logged=WORSE), row("b", 20, held_out=gap(20), logged=BETTER)], None),
        ([row("a", 90, held_out=gap(-1)), row("b", 20, held_out=gap(20))], None),
    ],
)
def test_the_choice(rows, chosen):
    assert decide(rows, budget=3).strategy == decide(rows[::-1], budget=3).strategy == chosen


def test_a_wide_error_from_few_test_queries_makes_no_tie_of_a_large_lead():
    rows = [row("a", 49, sampling_error=8.5), row("b", 60, lost=1.25, sampling_error=8.5)]
    assert rows[1].lead_over(rows[0]).error > 11 and decide(rows, budget=3).strategy == "b"


def test_without_an_interval_only_equal_gains_tie():
    rows = [
        Candidate(label=label, gain=Gap(gain), has_learned=True, loss=Gap(lost))
        for label, gain, lost in [("a", 30, 2), ("b", 29.9, 0), ("c", 30, 1)]
    ]
    assert decide(rows, budget=3).strategy == "c"


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (row(has_updated=False), Verdict.NOTHING_UPDATED),
        (row(lost=4), Verdict.DO_NOT_UPDATE),
        (row(loss=gap(10, 20, queries=10)), Verdict.CANNOT_TELL),
        (row(loss=gap(60, 20, queries=10)), Verdict.DO_NOT_UPDATE),
        (row(is_testable=False, is_on_log=True), Verdict.CANNOT_TELL),
        (row(gain=1), Verdict.DO_NOT_UPDATE),
        (row(gain=4, has_learned=False), Verdict.CANNOT_TELL),
        (row(gain=4, has_learned=False, is_on_log=True), Verdict.TOO_LITTLE_FEEDBACK),
        (row(gain=1, is_on_log=True, lacks_feedback=True), Verdict.TOO_LITTLE_FEEDBACK),
        (row(gain=-5, is_on_log=True, lacks_feedback=True), Verdict.DO_NOT_UPDATE),
        (row(gain=-5, is_on_log=True, is_biased=True, logged=LEVEL), Verdict.TOO_LITTLE_FEEDBACK),
        (row(gain=-5, is_on_log=True, is_biased=True, logged=BETTER, is_testable=False), Verdict.CANNOT_TELL),
        (row(is_on_log=True, logged=LEVEL), Verdict.TOO_LITTLE_FEEDBACK),
        (row(is_on_log=True, logged=WORSE), Verdict.DO_NOT_UPDATE),
    ],
)
def test_it_is_against_an_update_only_if_there_is_evidence_for_that(candidate, verdict):
    assert decide([candidate], budget=3).verdict is verdict


rows = st.builds(
    row,
    gain=st.integers(-5, 40),
    lost=st.integers(-2, 6),
    held_out=st.none() | st.builds(gap, st.integers(-5, 20)),
    logged=st.sampled_from([None, BETTER, LEVEL, WORSE]),
    is_bound=st.booleans(),
)


@given(st.lists(rows, min_size=1, max_size=5))
def test_nothing_is_advised_that_is_over_the_budget_or_not_shown_to_beat_the_logged_replies(candidates):
    decision = decide(candidates, budget=3)
    if decision.strategy:
        chosen = decision.row
        assert chosen.has_learned and chosen.lost <= 3 and (chosen.logged is None or chosen.logged is BETTER)
        assert chosen.held_out is None or chosen.held_out.points > 0


def test_the_one_interval_is_students_over_seeds_and_the_normal_one_over_queries():
    assert estimate([1, 2, 3]).margin == pytest.approx(4.303 / 3**0.5, abs=1e-3)
    assert estimate([5], query_error=2).margin == pytest.approx(2 * 1.96, abs=1e-3)
    assert not estimate([5]).has_interval and estimate([5, 5]).margin == 0
