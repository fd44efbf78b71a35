"""What a resumed sweep keeps, and what it refuses. No trial is run."""

import shutil
from pathlib import Path

import pytest

import sim
from sim.results.writer import write_config
from sim.workflows.sweep import trials
from sim.workflows.sweep.outputs import UriMirror
from tests.support.command import ROOT

MINE = "er+mine.py:MyStrategy"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """`sim.sweep` up to where Ray would start, in a folder with `mine.py`. It returns the plan."""
    plans = []

    def save_only(directory, plan, state, *_):
        write_config(directory, plan.config)
        state.write(directory)
        plans.append(plan)

    def start(config=None, settings=None, **arguments):
        sim.sweep(config, settings, out=tmp_path / "out", **arguments)
        return plans[-1]

    monkeypatch.setattr(trials, "run_trials", save_only)
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    shutil.copy(ROOT / "examples/my_strategy.py", "mine.py")
    return start


def test_it_keeps_the_options_of_every_strategy_that_is_tried(sweep):
    sweep(settings={"params.my_strategy.strength": 7}, space={"strategy": ["er", MINE, "er+l2"]})
    assert sweep(resume=True).config_at({"strategy": MINE}).params["my_strategy"]["strength"] == 7
    with pytest.raises(sim.InputError, match=r"params\.l2\.lam was 1\.0, and is now 50"):
        sweep(settings={"params.l2.lam": 50}, resume=True)


def test_it_keeps_the_rules_that_are_not_given_anew(sweep):
    sweep("demo", {"sweep.budget": 5, "sweep.grace": 50}, space="er", trials=40)
    plan = sweep("demo", {"sweep.grace": 10}, resume=True)
    assert (plan.trials, plan.config.sweep.budget, plan.config.sweep.grace) == (40, 5, 10)


def test_files_may_move_but_the_strategy_may_not_change(sweep, tmp_path, monkeypatch):
    sweep(settings={"strategy": MINE}, space="paper")
    monkeypatch.chdir((tmp_path / "job").rename(tmp_path / "next-job"))
    assert "next-job" in sweep(settings={"strategy": MINE}, space="paper", resume=True).config.strategy
    with pytest.raises(sim.InputError, match=r"strategy was 'MyStrategy\+er', and is now 'er'"):
        sweep(settings={"strategy": "er"}, resume=True)


def test_editing_a_strategy_does_not_reach_a_running_sweep(sweep, monkeypatch):
    def edit(directory, plan, *_):
        Path("mine.py").write_text("half a line (")
        assert plan.config_at(plan.corner).params["my_strategy"]["strength"] == 10
        raise KeyboardInterrupt

    monkeypatch.setattr(trials, "run_trials", edit)
    with pytest.raises(KeyboardInterrupt):
        sweep(settings={"strategy": MINE}, space="paper")
    assert not Path("../out").exists(), "an early Ctrl-C must leave --out free"


def test_a_copy_at_a_uri_follows_the_folder_and_can_be_fetched(tmp_path):
    folder, fetched, uri = tmp_path / "folder", tmp_path / "fetched", (tmp_path / "bucket").as_uri()
    (folder / "trials").mkdir(parents=True)
    for name in ("sweep.json", "trials/old", "trials/table", ".lock", "half.draft"):
        (folder / name).write_text(name)
    mirror = UriMirror(uri)
    mirror.send(folder)
    (folder / "trials/old").unlink()
    for name in ("sweep.json", "trials/table"):
        (folder / name).write_text("with more rows")
    mirror.send(folder)

    UriMirror(uri).fetch(fetched)
    files = {file.relative_to(fetched).as_posix(): file for file in fetched.rglob("*") if file.is_file()}
    assert set(files) == {"sweep.json", "trials/table"}
    assert {(file.read_text(), file.stat().st_mode & 0o077) for file in files.values()} == {
        ("with more rows", 0)
    }
