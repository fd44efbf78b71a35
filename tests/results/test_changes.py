"""The same command in another folder, as a Ray job's next try is, goes on from the first."""

import shutil

import pytest

from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.changes import changed_inputs, changed_settings, inherited_settings
from sim.results.writer import write_config
from sim.workflows.compare.plan import plan_comparison
from tests.support.command import ROOT

SETTINGS = {
    "strategy": "ewc+mine.py:MyStrategy",
    "params.ewc.fisher_file": "fisher.safetensors",
    "data.dir": "data",
}


@pytest.fixture
def in_two_folders(tmp_path, monkeypatch):
    def compute(action):
        for name in ("first", "second"):
            (tmp_path / name).mkdir(exist_ok=True)
            monkeypatch.chdir(tmp_path / name)
            shutil.copy(ROOT / "examples/my_strategy.py", "mine.py")
            yield action()

    return compute


def test_files_that_moved_change_no_setting(in_two_folders):
    first, second = in_two_folders(lambda: load_config("demo", SETTINGS))
    saved = first.model_dump(mode="json")
    assert changed_settings(saved, second) == ""
    strictly = changed_settings(saved, second, files_may_move=False)
    assert all(f"{key} was" in strictly for key in SETTINGS)
    assert changed_settings(saved, load_config("demo", SETTINGS | {"strategy": "ewc"})) == (
        "strategy was 'MyStrategy+ewc', and is now 'ewc'"
    )


def test_a_row_of_ones_own_keeps_its_folder(in_two_folders):
    first, second = in_two_folders(lambda: plan_comparison("demo", [], ["mine.py:MyStrategy"], 1).rows[0])
    assert first.config.strategy != second.config.strategy
    assert first.folder == second.folder


@pytest.mark.parametrize("edited", ["helper.py", "lab/deep.py", "lab/late.py"])
def test_the_modules_that_a_plug_in_imports_are_fingerprinted(tmp_path, edited):
    files = {
        "mine.py": "import json, helper, strategies\nclass Mine(strategies.Strategy): pass",
        "helper.py": "def late():\n    from lab import late",
        "lab/late.py": "from . import deep",
        "lab/deep.py": "RATE = 1",
        "unrelated.py": "",
    }
    (tmp_path / "lab").mkdir()

    def fingerprint(changed):
        for name, text in files.items():
            (tmp_path / name).write_text(text + "\nRATE = 2" * (name == changed))
        return ResolvedConfig(load_config("demo", [f"strategy={tmp_path}/mine.py:Mine"])).fingerprints

    before = fingerprint(None)
    assert changed_inputs(before, fingerprint("unrelated.py")) == ""
    assert changed_inputs(before, fingerprint(edited)) == "a module that your own code imports has changed"


def test_results_keep_the_pools_and_the_stream_that_they_were_saved_with(tmp_path):
    (tmp_path / "config.yaml").write_text("task: qa\nstream: {log: a.csv}")
    earlier = {"data": {"split_by": "context"}, "stream": {"part": "all"}, "pretrain": {"head_only": False}}
    assert inherited_settings(tmp_path).settings == earlier
    config = plan_comparison("small", [], ["er"], 1, tmp_path).config
    write_config(tmp_path, config)
    inherited = inherited_settings(tmp_path).settings
    assert inherited["data"] == earlier["data"] and "stream" not in inherited
    assert plan_comparison("small", [], ["er"], 1, tmp_path / "new").config.data.split_by == "article"


def test_a_run_that_was_saved_with_the_old_threshold_of_similarity_goes_on_with_it(tmp_path):
    saved = load_config("demo", {"scorer": "similarity", "similarity.threshold": 0.8})
    write_config(tmp_path, saved)
    again = load_config("demo", {"scorer": "similarity"}, [inherited_settings(tmp_path)])
    assert not changed_settings(saved.model_dump(mode="json"), again)
