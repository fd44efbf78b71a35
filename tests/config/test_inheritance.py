"""A base's data never stands in for the user's own."""

import pytest

from sim.core.errors import InputError
from sim.data.sources import listed_sources, source_name
from sim.resolve.load import load_config
from sim.results.writer import write_config
from sim.tasks.qa.task import QA
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep
from tests.support.assets import read_corpus
from tests.support.command import ROOT

LOG = f"stream.log={ROOT}/examples/queries.csv"


def sources(config):
    found = {}
    for role, source in listed_sources(config.data, QA.data_roles, QA.default_sources, needs_first=False):
        found.setdefault(role, []).append(source_name(source))
    return found


@pytest.mark.parametrize("text", ["seed: 1", "base: demo"])
def test_a_users_model_gets_nothing_of_the_demo(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    write_config(tmp_path, load_config())
    assert sources(load_config(tmp_path / "config.yaml", ["model.name=my/model"])) == {}
    for source in ("demo", tmp_path / "mine.yaml"):
        config = load_config(source, ["model.name=my/model"])
        assert (config.model.max_answer_tokens, config.update.lr) == (32, 1e-4)
        with pytest.raises(InputError, match=r"data\.upstream is empty.*data\.corpus=generated"):
            read_corpus(config)


def test_the_demo_can_be_asked_for():
    config = load_config("demo", ["model.name=my/model", "data.corpus=generated"])
    assert (sources(config), config.update) == (sources(load_config()), load_config().update)


@pytest.mark.parametrize("base", ["demo", "small", "paper"])
def test_a_users_upstream_data_is_not_tested_on_anothers(base, tmp_path):
    write_config(tmp_path, load_config(base))
    for source in (base, tmp_path / "config.yaml"):
        assert sources(load_config(source, ["data.upstream=mine.csv"])) == {"upstream": ["mine"]}


@pytest.mark.parametrize("chosen", ["data.corpus=hub", "data.dir=."])
def test_other_data_that_is_asked_for_still_brings_no_upstream_test(chosen):
    assert set(sources(load_config("small", ["data.upstream=mine.csv", chosen]))) == {
        "upstream",
        "evolving",
        "ood",
    }


def test_a_users_test_list_outlasts_a_new_upstream_list(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: small\ndata.upstream_test: held.csv")
    config = load_config(tmp_path / "mine.yaml", ["data.upstream=mine.csv"])
    assert sources(config) == {"upstream": ["mine"], "upstream_test": ["held"]}


def test_a_users_dialogues_are_not_tested_on_anothers():
    assert load_config("dialogue", ["data.evolving=mine.txt"]).data.evolving_test == []


@pytest.mark.parametrize("base", ["demo", "small"])
def test_a_users_model_and_log_get_no_test_sets_from_a_base(base):
    assert sources(load_config(base, ["model.name=my/model", LOG])) == {}
    assert sources(load_config(base, [LOG])) == sources(load_config(base))


def test_a_space_is_a_layer_like_any_other():
    plan = plan_sweep("demo", [], read_space({"model.name": ["my/first", "my/second"]}), None)
    assert sources(plan.config_at(plan.corner)) == {}


def test_the_paper_needs_a_model_that_has_learned_its_upstream_data():
    with pytest.raises(InputError, match=r"bart-base has not been trained.*evolvesim pretrain"):
        read_corpus(load_config("paper", ["data.dir=nowhere"]))
    assert sources(load_config("paper", ["model.name=my/f0"]))["upstream"] == ["rajpurkar/squad:train"]
