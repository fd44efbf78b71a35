"""A stated budget holds under the defaults, or the run says at its start that the data cannot support it."""

import pytest

import sim
from sim.config.layers import OfLog
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.calibration import calibration_pool
from tests.support.assets import assets_of
from tests.support.logs import LOCAL, chat_rows, write_lines
from tests.support.tickets import KNOWN, tickets, write_scenario

UNSUPPORTED = "The data cannot support params.guarded.budget=3"


def start_warnings(config):
    assets = assets_of(config)
    assets.add_run(ResolvedConfig(config))
    return [warning for warning in assets.start_warnings if "cannot support" in warning]


@pytest.mark.parametrize("name", ["small", "medium", "study", "intents"])
def test_a_built_in_config_runs_the_strategy_that_keeps_its_budget_at_90_percent(name):
    config = load_config(name)
    options = config.params["guarded"]
    assert config.strategy == "guarded"
    assert options["margin"] >= 1.28 and options["budget"] <= config.compare.budget


def test_a_short_log_is_said_to_be_too_short_before_any_model_has_run(models, tmp_path):
    log = OfLog(write_lines(tmp_path / "chats.jsonl", chat_rows(200)))
    settings = LOCAL | {"model.name": str(models / "chat")}
    (warning,) = start_warnings(load_config(log, settings | {"strategy": "guarded"}))
    assert warning.startswith(UNSUPPORTED) and "give it 132 unrelated questions" in warning
    assert not start_warnings(
        load_config(log, settings | {"strategy": "guarded", "params.guarded.budget": 50})
    )
    assert not start_warnings(load_config(log, settings | {"strategy": "er"}))


def test_a_classifier_with_few_texts_warns_and_still_learns(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.warns(UserWarning, match=UNSUPPORTED):
        run = sim.simulate(settings=write_scenario(tmp_path) | {"strategy": "guarded"}, out=tmp_path / "run")
    assert sum(UNSUPPORTED in warning for warning in run.summary["warnings"]) == 1
    assert run.summary["final"]["okg"] > run.summary["initial"]["okg"] + 20


def test_upstream_texts_to_decline_are_checked_too(tmp_path):
    settings = write_scenario(tmp_path) | {"strategy": "guarded"}
    tickets([*KNOWN, ""], 240).to_csv(tmp_path / "known.csv", index=False)
    assets = assets_of(config := load_config("demo", settings))
    pool = calibration_pool(ResolvedConfig(config), assets.task, assets.pools.calibration, assets.calibration)
    assert pool == assets.calibration and all(row.answers for row in pool)
    assert {(bool(row.answers), origin.is_upstream) for row, origin in pool.checks} == {
        (True, True),
        (False, True),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["small", "medium", "study", "intents"])
def test_the_data_of_a_built_in_config_supports_its_budget(name, real_data):
    assert not start_warnings(load_config(name, {"data.dir": str(real_data)}))
