"""`evolvesim compare`."""

import shutil

import pandas as pd
import pytest

from tests.support.command import BROKEN, evolvesim, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]


def test_finetune_forgets_where_replay_does_not(comparison):
    runs = comparison[0].runs
    lost = {
        label: runs[label][0].summary["initial"]["ukr"] - runs[label][0].summary["final"]["ukr"]
        for label in ("finetune", "er")
    }
    assert lost["er"] < 20 < lost["finetune"] - lost["er"]


def test_every_row_gets_the_same_stream(comparison):
    runs = comparison[0].runs
    assert runs["finetune"][0].queries["id"].tolist() == runs["er"][0].queries["id"].tolist()


def test_the_same_seed_gives_the_same_run(comparison):
    (first,), (second,) = comparison[0].runs["er"], comparison[0].runs["er@again"]
    for name in ("queries.jsonl", "metrics.csv", "weight_shift.jsonl"):
        assert (first.path / name).read_bytes() == (second.path / name).read_bytes()


def test_it_goes_on_past_a_failure_and_shows_the_users_line(comparison):
    saved, result, _ = comparison
    table = pd.read_csv(saved.path / "table.csv")
    assert table["status"].tolist() == ["completed", "completed", "failed", "completed"]
    assert table["ukr"][3] == saved.runs["er"][0].summary["final"]["ukr"]
    assert result.returncode == 1
    assert f'ZeroDivisionError: division by zero\n  File "{BROKEN}", line 10,' in result.stdout
    assert "Traceback" not in result.stdout + result.stderr


def test_started_again_it_skips_what_is_finished_and_refuses_other_settings(comparison, tmp_path):
    saved, _, command = comparison
    copy = shutil.copytree(saved.path, tmp_path / "copy")
    again = [*command, "--strategies", "finetune,er", "--out", copy]
    assert "2 of 2 runs are already finished" in succeeded(evolvesim(*again))
    table = (copy / "table.csv").read_text()
    refused = evolvesim(*again, "update.lr=0.5")
    assert refused.returncode == 2
    assert "update.lr was 0.001, and is now 0.5" in refused.stderr
    unrelated = evolvesim(*again, "--strategies", "l2", "stream.size=4")
    assert "holds another comparison: stream.size was 32" in unrelated.stderr
    assert (copy / "table.csv").read_text() == table
