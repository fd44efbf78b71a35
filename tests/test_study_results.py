"""The study's saved results, its configs and its pages agree, and its verdicts follow their rules."""

import pandas as pd
import pytest

from benchmarks.study import claims, pages, saved, tuning
from sim.config.layers import flatten, merge, nest
from sim.workflows.compare.plan import plan_comparison
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep

TASKS = [file.stem for file in saved.CONFIGS.glob("search/*.yaml")]


def comparison(task):
    return plan_comparison(saved.CONFIGS / f"{task}.yaml", [], None, None)


def test_the_pages_show_the_saved_results():
    assert (built := pages.pages())
    assert [page.name for page, text in built.items() if page.read_text() != text] == []


@pytest.mark.parametrize("task", TASKS)
def test_each_row_has_as_many_trials_as_the_others(task):
    search, config = tuning.search_of(task), saved.CONFIGS / f"{task}.yaml"
    rows = {row.label for row in comparison(task).rows if not row.label.endswith("@paper")}
    assert set(search["spaces"]) == rows - {"frozen"}
    settings = merge(tuning.RULES, nest(search["settings"]))
    planned = {
        plan_sweep(config, settings, read_space({"strategy": label.partition("@")[0], **space}), None).trials
        for label, space in search["spaces"].items()
    }
    assert len(planned) == 1 and set(saved.read(task, "trials")["strategy"].value_counts()) == planned


@pytest.mark.parametrize("task", TASKS)
def test_each_row_runs_with_its_winner(task):
    used = {row.label: flatten(row.config.model_dump()) for row in comparison(task).rows}
    assert (winners := tuning.winners(task))
    assert {label: {key: used[label][key] for key in own} for label, own in winners.items()} == winners


@pytest.mark.parametrize("task", TASKS)
def test_each_saved_row_has_every_seed(task):
    for kind in ("runs", "curves"):
        seeds = saved.read(task, kind).groupby("strategy")["seed"].unique()
        assert {tuple(own) for own in seeds} == {tuple(comparison(task).seeds)}


def test_saving_replaces_only_the_same_row_and_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "FOLDER", tmp_path)
    monkeypatch.setattr(saved, "WORK", tmp_path)
    columns = ["strategy", "seed", "ukr"]
    saved.save("t", "curves", pd.DataFrame([("er", 0, 1), ("er", 0, 2), ("er", 1, 3), ("l2", 0, 4)], None, columns))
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
