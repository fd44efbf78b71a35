"""A comparison's statistics against SciPy's tests, and its exported tables."""

import json
import re

import pandas as pd
import pytest
from scipy import stats

import sim
from sim.metrics.builtin import METRICS
from sim.results.advice.export import write_tables
from sim.results.comparison import run_directory


def save(folder, rows):
    """`rows` has each seed's score on every metric; None for a run that failed."""
    for number, scores in enumerate(rows.values()):
        for seed, score in enumerate(scores):
            metrics = dict.fromkeys(METRICS, score) | {"okg": None}
            summary = {"format": 1, "seed": seed, "mean": metrics, "final": metrics, "seconds": {"update": 1}}
            summary |= {"status": "failed", "error": "-1 rank"} if score is None else {"status": "completed"}
            summary["updates"] = {"released": 2, "refused": 0, "steps": 3, "tokens": 90}
            summary["latency_ms"] = {"median": 4.0, "p95": 9.0}
            directory = run_directory(folder, str(number), seed)
            directory.mkdir(parents=True)
            (directory / "summary.json").write_text(json.dumps(summary))
    folders = {label: str(number) for number, label in enumerate(rows)}
    index = {"format": 1, "rows": folders, "seeds": list(range(len(scores))), "baseline": next(iter(rows))}
    (folder / "comparison.json").write_text(json.dumps(index))
    return sim.load(folder)


ROWS = {
    "er": [50, 70, 60, 81],
    "steady": [52, 73, 62, 83],
    "noisy": [70, 60, 75, 80],
    "gap": [40, None, 52, 70],
}


def test_a_row_has_students_interval_over_its_finished_seeds(tmp_path):
    table = save(tmp_path, ROWS).table.set_index("strategy")
    for label, scores in ROWS.items():
        low, high = stats.ttest_1samp([score for score in scores if score], 0).confidence_interval()
        assert table.loc[label, ["ukr", "ukr_ci"]].tolist() == pytest.approx(
            [(low + high) / 2, (high - low) / 2]
        )
    assert table["status"].tolist() == ["completed", "completed", "completed", "partial"]
    assert table["okg"].isna().all()


def test_differences_are_paired_by_seed(tmp_path):
    differences = save(tmp_path, ROWS).differences.set_index(["metric", "strategy"]).sort_index()
    for label in ("steady", "noisy", "gap"):
        pairs = [pair for pair in zip(ROWS[label], ROWS["er"], strict=True) if pair[0]]
        expected = stats.ttest_rel(*zip(*pairs, strict=True)).confidence_interval()
        assert differences.loc["ukr", label][["low", "high"]].tolist() == pytest.approx(list(expected))
    assert differences["verdict"]["ukr"].to_dict() == {"steady": "better", "noisy": "noise", "gap": "worse"}
    assert differences["verdict"]["far"].to_dict() == {"steady": "worse", "noisy": "noise", "gap": "better"}


def test_one_seed_cannot_tell(tmp_path):
    assert set(save(tmp_path, {"er": [10], "mir": [90]}).differences["verdict"]) == {"cannot tell"}


def test_users_text_stays_text_in_every_export(tmp_path):
    write_tables(save(tmp_path, {"er": [1, 2], "=a|b_c%\\d": [3, None]}))
    row = pd.read_csv(tmp_path / "table.csv").iloc[1]
    assert (row["strategy"], row["error"]) == ("'=a|b_c%\\d", "'-1 rank")
    assert r"| =a\|b\_c%\\d (1 finished) | 3.0 |" in re.sub(" +", " ", (tmp_path / "table.md").read_text())
    assert r"=a\textbar{}b\_c\%\textbackslash{}d (1 finished) & 3.0 &" in (tmp_path / "table.tex").read_text()


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 99}')
    with pytest.raises(sim.InputError, match=r"has format 99.*Upgrade"):
        sim.load(tmp_path)
