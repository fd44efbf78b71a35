"""Folders that cannot be resumed or asked."""

import pytest

import sim
from tests.support.command import ROOT


def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 3")
    with pytest.raises(sim.InputError, match="not the folder of a run"):
        sim.simulate("demo", out=tmp_path, resume=True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"config.yaml": "seed: 3"}


def test_without_saved_settings_the_demo_is_not_run_in_their_place(tmp_path):
    with pytest.raises(sim.InputError, match="holds no saved settings"):
        sim.simulate(out=tmp_path / "never begun", resume=True)


def test_ask_says_why_it_cannot():
    with pytest.raises(sim.InputError, match=r"compare\.keep_models"):
        sim.ask(ROOT / "tests/fixtures/format-1/comparison/runs/er/seed-0", "who?", "")
