"""The frontier, against counting by hand at every threshold."""

import math
from itertools import product
from statistics import fmean

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.metrics import frontier

MARGINS = st.sampled_from([-7.5, -1.0, 0.0, 0.25, 3.0])  # Few, so that many tie.
OUTCOMES = {"right": (True, True), "wrong": (True, False), "unanswerable": (False, False)}


def questions(name, *outcomes):
    return st.lists(st.tuples(st.just(name), MARGINS, st.sampled_from(outcomes)), min_size=1, max_size=30)


def as_table(rows):
    columns = ["set", "margin", "answerable", "other_correct"]
    return pd.DataFrame(
        [(name, margin, *OUTCOMES[outcome]) for name, margin, outcome in rows], columns=columns
    )


@settings(deadline=None, max_examples=60)
@given(
    questions("ukr", *OUTCOMES),
    questions("ekg", "unanswerable"),
    questions("far", "right", "wrong"),
    st.integers(0, 100),
)
def test_curve_and_scores(ukr, ekg, far, initial_ukr):
    def at(bias):
        kept = [outcome == ("unanswerable" if margin + bias > 0 else "right") for _, margin, outcome in ukr]
        return 100 * fmean(kept), *(
            100 * fmean(margin + bias > 0 for _, margin, _ in own) for own in (ekg, far)
        )

    table, points = as_table(ekg + ukr + far), {at(bias / 8) for bias in range(-80, 80)}
    curve = frontier.curve(table)
    assert len(curve) == len({margin for _, margin, _ in ukr + ekg + far}) + 1
    for point in curve.itertuples():
        assert (point.ukr, point.ekg, point.far) == pytest.approx(at(-point.threshold), abs=1e-9)
    found = frontier.scores(table, initial_ukr)
    wins = [(a > b) + (a == b) / 2 for (_, a, _), (_, b, _) in product(ekg, far)]
    assert found["auroc"] == pytest.approx(fmean(wins))
    for drop in (1, 3, 5):
        within = [(gain, -cost) for kept, gain, cost in points if round(initial_ukr - kept, 6) <= drop]
        gain, cost = max(within, default=(math.nan, math.nan))
        assert (found[f"ekg_at_{drop}"], found[f"far_at_{drop}"]) == pytest.approx((gain, -cost), nan_ok=True)


def test_what_needs_a_missing_set_is_missing():
    assert all(map(math.isnan, frontier.scores(as_table([("ekg", 1.0, "unanswerable")]), None).values()))
