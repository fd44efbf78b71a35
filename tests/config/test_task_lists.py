"""A task's own list under `data` works like a built-in one, with no change to the schema."""

import pytest

from sim import InputError
from sim.resolve.load import load_config
from sim.results.writer import write_config
from tests.support.assets import read_corpus

TASK = """
import sim

class Glossed(sim.Task):
    data_roles = ("upstream", "glossary")
    columns = ("word", "gloss")

    def parse(self, record):
        return sim.Sample(record["word"], answers=(record["gloss"],))
"""
SETTINGS = ["task=task.py:Glossed", "model.name=any", "data.upstream=words.csv"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.py").write_text(TASK)
    (tmp_path / "words.csv").write_text("word,gloss\ntea,a drink\n")
    (tmp_path / "terms.csv").write_text("word,gloss\ncafé,a place\n", encoding="cp1252")


@pytest.mark.parametrize(
    "settings",
    [
        ["data.glossary=terms.csv", "data.encoding=cp1252"],
        ["data.glossary=[{file: terms.csv, encoding: cp1252}]"],
    ],
)
def test_it_is_read_and_saved_with_whole_paths(tmp_path, monkeypatch, settings):
    config = load_config("demo", [*SETTINGS, *settings])
    write_config(tmp_path, config)
    monkeypatch.chdir(tmp_path.parent)
    assert load_config(tmp_path / "config.yaml") == config
    assert [sample.question for sample in read_corpus(config)["glossary"]["terms"]] == ["café"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([*SETTINGS, "data.glosary=terms.csv"], "Did you mean 'data.glossary'"),
        ([*SETTINGS, "data.glossary=[3]"], "data.glossary.0=3 cannot be used"),
        (["data.glossary=terms.csv"], "Unknown key 'data.glossary'"),
    ],
)
def test_a_mistake_in_it_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        load_config("demo", settings)
