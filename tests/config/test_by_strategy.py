"""A strategy's own settings reach it in every command, and never overrule what a user says later."""

import pytest

from sim.commands.run import _beside
from sim.core.errors import InputError
from sim.resolve.load import load_config
from sim.results.writer import write_config
from sim.workflows.compare.plan import plan_comparison
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep

TUNED = """
strategy: er
update: {lr: 0.1, epochs: 2}
by_strategy:
  er: {update.lr: 0.2, params.er.replay_size: 5}
  l2+er: {update: {lr: 0.3, epochs: 7}}
"""
ROWS = ["er", "er+l2", "mir"]


@pytest.fixture
def tuned(tmp_path):
    (tmp_path / "tuned.yaml").write_text(TUNED)
    return tmp_path / "tuned.yaml"


def rates(configs):
    return [(config.update.lr, config.update.epochs) for config in configs]


def of_runs(source, settings):
    return [load_config(source, [f"strategy={row}", *settings]) for row in ROWS]


def of_rows(source, settings):
    return [row.config for row in plan_comparison(source, settings, ROWS, 1).rows]


def of_trials(source, settings):
    plan = plan_sweep(source, settings, read_space({"strategy": ROWS}), None)
    return [plan.config_at(point) for point in plan.strategies]


@pytest.mark.parametrize("configs", [of_runs, of_rows, of_trials])
def test_they_win_over_their_file_and_yield_to_later_layers(tuned, configs):
    assert rates(configs(tuned, [])) == [(0.2, 2), (0.3, 7), (0.1, 2)]
    assert configs(tuned, [])[0].params["er"]["replay_size"] == 5
    assert rates(configs(tuned, ["update.lr=0.5"])) == [(0.5, 2), (0.5, 7), (0.5, 2)]
    assert rates(configs(tuned, ["by_strategy.er+l2.update.lr=0.6"]))[1] == (0.6, 7)
    (mine := tuned.with_name("mine.yaml")).write_text("base: tuned.yaml\nupdate.epochs: 3")
    assert rates(configs(mine, [])) == [(0.2, 3), (0.3, 3), (0.1, 3)]


def test_a_searched_key_and_a_tag_win_over_them(tuned):
    plan = plan_sweep(tuned, [], read_space({"update.lr": [0.4, 0.5]}), None)
    assert plan.config_at({"update.lr": 0.5}).update.lr == 0.5
    tagged = plan_comparison(tuned, ["compare.settings.@x.update.lr=0.9"], ["er+l2@x"], 1)
    assert rates([tagged.rows[0].config]) == [(0.9, 7)]


def test_a_saved_comparison_or_sweep_gives_the_same_runs(tuned, tmp_path):
    settings, saved = ["update.epochs=3"], tmp_path / "config.yaml"
    write_config(tmp_path, plan_comparison(tuned, settings, ROWS, 1).config)
    assert of_rows(saved, []) == of_rows(tuned, settings)
    write_config(tmp_path, plan_sweep(tuned, settings, read_space({"strategy": ROWS}), None).config)
    assert of_trials(saved, []) == of_trials(tuned, settings)


def test_an_edit_of_a_saved_run_counts_and_the_others_keep_their_own(tuned, tmp_path):
    write_config(tmp_path, config := load_config(tuned))
    saved = tmp_path / "config.yaml"
    saved.write_text(saved.read_text().replace("lr: 0.2", "lr: 0.25"))
    assert rates(of_runs(saved, [])[:2]) == [(0.25, 2), (0.3, 7)]
    assert rates([_beside(config, "er+l2")]) == [(0.3, 7)]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("by_strategy.mri.update.lr=1", "'mri', which is no strategy. Did you mean 'mir'"),
        ("by_strategy.er@x.update.lr=1", "belong in compare.settings"),
        ("by_strategy.mir.stream.size=1", "gives 'mir' its own 'stream.size'"),
        ("by_strategy.er.update.lr=-1", "update.lr"),
        ("by_strategy.er=3", "by_strategy.er"),
    ],
)
def test_a_bad_entry_is_refused(tuned, setting, message):
    with pytest.raises(InputError, match=message):
        load_config(tuned, [setting])
