"""The study's saved results, its configs and its pages agree, and its verdicts follow their rules."""

import pandas as pd
import pytest

from benchmarks.study import blocks, claims, pages, prediction, saved, tuning
from sim.config.layers import flatten, merge, nest
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep


def test_the_pages_show_the_saved_results():
    assert (built := pages.pages())
    assert [page.name for page, text in built.items() if page.read_text() != text] == []


@pytest.mark.slow
@pytest.mark.parametrize("task", sorted(set(saved.TASKS.values())))
def test_each_row_has_as_many_trials_as_the_others(task):
    search, config = tuning.search_of(task), saved.CONFIGS / f"{task}.yaml"
    rows = {row.label for row in saved.plan(task).rows if not row.label.endswith("@paper")}
    assert set(search["spaces"]) == rows - {"frozen"}
    settings = merge(tuning.RULES, nest(search["settings"]))
    planned = {
        plan_sweep(config, settings, read_space({"strategy": label.partition("@")[0], **space}), None).trials
        for label, space in search["spaces"].items()
    }
    assert len(planned) == 1 and set(saved.read(task, "trials")["strategy"].value_counts()) == planned


@pytest.mark.parametrize("task", saved.TASKS)
def test_each_row_runs_with_its_winner(task):
    used = {row.label: flatten(row.config.model_dump()) for row in saved.plan(task).rows}
    assert (winners := tuning.winners(saved.TASKS[task]))
    assert {label: {key: used[label][key] for key in own} for label, own in winners.items()} == winners


def test_only_rows_that_were_tuned_have_met_the_test_sets():
    tested = {(task, label) for task in saved.TASKS for label in saved.read(task, "runs")["strategy"]}
    tuned = {(task, label) for task, search in saved.TASKS.items() for label in tuning.winners(search)}
    assert {label for _, label in tested - tuned if not label.endswith(saved.PAPER)} == {"frozen"}
    assert {task for task, label in tested if label == "er"} == set(blocks.COLUMNS)


@pytest.mark.parametrize("claim", claims.CLAIMS, ids=lambda claim: claim.text)
def test_each_claim_has_a_verdict_on_some_task(claim):
    by_task = [claims.measured(claim, saved.complete(task, "runs")) for task in saved.TASKS]
    assert {claim.verdict(values) for values in by_task if values} - {claims.UNKNOWN}


def test_a_row_is_shown_only_with_all_of_its_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "FOLDER", tmp_path)
    monkeypatch.setattr(saved, "WORK", tmp_path)
    seeds = {"er": range(5), "l2": range(4), "frozen": range(5)}
    rows = [(label, seed) for label, own in seeds.items() for seed in own]
    saved.save("intents", "runs", pd.DataFrame(rows, columns=["strategy", "seed"]))
    assert list(saved.complete("intents", "runs")["strategy"]) == ["frozen"] * 5 + ["er"] * 5


def test_saving_replaces_only_the_same_row_and_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "FOLDER", tmp_path)
    monkeypatch.setattr(saved, "WORK", tmp_path)
    columns = ["strategy", "seed", "ukr"]
    saved.save(
        "t", "curves", pd.DataFrame([("er", 0, 1), ("er", 0, 2), ("er", 1, 3), ("l2", 0, 4)], None, columns)
    )
    saved.save("t", "curves", pd.DataFrame([("er", 0, 5)], None, columns))
    assert list(saved.read("t", "curves")["ukr"]) == [5, 3, 4]


# Of m − 1, m and m + 1, the interval is m ± 4.303 / √3, which is m ± 2.48.
@pytest.mark.parametrize(
    ("claim", "mean", "expected"),
    [
        (claims.Level("", "a", "lost", 1, 10), 12.5, claims.HOLDS),
        (claims.Level("", "a", "lost", 1, 10), 12.4, claims.UNKNOWN),
        (claims.Level("", "a", "lost", 1, 10), 7.5, claims.FAILS),
        (claims.Level("", "a", "lost", -1, 3), 0.5, claims.HOLDS),
        (claims.Level("", "a", "lost", -1, 3), 5.5, claims.FAILS),
        (claims.Gap("", "a", "b"), 2.5, claims.HOLDS),
        (claims.Gap("", "a", "b"), 2.4, claims.UNKNOWN),
        (claims.Gap("", "a", "b"), 0.5, claims.SMALL),
        (claims.Gap("", "a", "b"), -0.5, claims.SMALL),
        (claims.Gap("", "a", "b"), -0.6, claims.FAILS),
        (claims.Gap("", "a", "b", margin=10), 5, claims.SMALL),
    ],
)
def test_a_verdict_needs_the_whole_interval(claim, mean, expected):
    assert claim.verdict([mean - 1, mean, mean + 1]) == expected


def test_a_claim_pairs_its_rows_by_seed():
    rows = [("a@x", 0, 2), ("b@x", 0, 10), ("b@x", 1, 4), ("a@x", 1, 3), ("a@x", 2, 9), ("a", 0, 50)]
    runs = pd.DataFrame(rows, columns=["strategy", "seed", "lost"])
    assert claims.measured(claims.Gap("", "a", "b"), runs, "@x") == [8, 1]
    assert claims.measured(claims.Gap("", "a", "b", in_percent=True), runs, "@x") == [80, 25]
    assert claims.measured(claims.Gap("", "a", "b"), runs) == []


def runs_of(**rows):
    """Each row is its (lost, gain) on each seed."""
    lines = [(label, seed, *each) for label, own in rows.items() for seed, each in enumerate(own)]
    return pd.DataFrame(lines, columns=["strategy", "seed", "lost", "gain"]).assign(gain_margin=0)


def test_an_early_change_is_measured_against_frozen_on_the_same_queries():
    rows = [
        ("frozen", seed, *each) for seed in (0, 1) for each in [(0, 90, 0), (2, 80 + seed, 5), (4, 90, 0)]
    ]
    rows += [("er", seed, *each) for seed in (1, 0) for each in [(0, 90, 0), (2, 78, 25), (4, 50, 60)]]
    early = prediction.early(pd.DataFrame(rows, columns=["strategy", "seed", "episode", "old", "learning"]))
    assert early.query("strategy == 'er'").values.tolist() == [["er", 1, 3, 20], ["er", 0, 2, 20]]


def test_an_order_is_compared_with_that_of_the_other_seeds_alone():
    end = runs_of(a=[(1, 1), (1, 3)], b=[(2, 2), (2, 2)], c=[(3, 3), (3, 1)])
    assert prediction.agreement(end, end, "lost") == pytest.approx(1)
    assert prediction.agreement(end, end, "gain") == pytest.approx(-1)
    # Of three pairs, one is swapped.
    short = runs_of(a=[(2, 0)] * 2, b=[(1, 0)] * 2, c=[(3, 0)] * 2)
    assert prediction.agreement(short, end, "lost") == pytest.approx(1 / 3)


def test_a_few_seeds_pick_by_the_budget_and_then_by_the_gain():
    end = runs_of(bold=[(2, 90), (9, 90), (4, 90)], calm=[(1, 50)] * 3)
    assert [prediction.advised(end, budget) for budget in (0, 3, 5)] == [None, "calm", "bold"]
    assert prediction.picks(end, end, 1, 3) == [False, True, True]
    assert prediction.picks(end, end, 2, 3) == [True, False, True]
    assert prediction.keeps_budget(end.query("strategy == 'bold' and seed < 2"), end, 3) == [False, True]


def test_a_clear_lead_is_checked_on_the_seed_that_was_left_out():
    end = runs_of(a=[(0, 10), (0, 10.1), (0, -30)], b=[(0, 0)] * 3)
    assert prediction.leads_hold(end, 2, "clear") == [False]
    assert prediction.leads_hold(end, 2, "unproven") == [False, False]
    # Two margins of 5 make one of 7.1, which a lead of 10 exceeds, but not twice.
    assert prediction.leads_hold(end.assign(gain_margin=5), 2, "narrow") == [False]
    assert prediction.leads_hold(runs_of(a=[(0, 1), (0, 9)], b=[(0, 0)] * 2), 1, "unproven") == [True] * 2
