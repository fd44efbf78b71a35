"""The same command in another folder, as a Ray job's next try is, goes on from the first."""

import shutil

import pytest

from sim.comparison.plan import plan_comparison
from sim.config.load import load_config
from sim.results.changes import changed_settings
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
