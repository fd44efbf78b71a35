"""Declaring a space, and checking it against the config."""

import pytest
from ray import tune

from sim.core.errors import InputError
from sim.results.storage.space import Choice, Range
from sim.workflows.sweep.declarations import BUILT_IN, read_space
from sim.workflows.sweep.plan import plan_sweep
from strategies.registry import BUILT_IN as PARTS

JOINT = ["update.lr", "params.ip_reg.lam", "params.ewc.coefficient", "params.er.buffer_size"]


def plan(space, *settings, config="demo", trials=None):
    return plan_sweep(config, settings, read_space(space), trials)


@pytest.mark.parametrize(
    "config", ["demo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("small", "paper"))]
)
def test_the_built_in_spaces_fit_each_config_and_cover_each_part_that_learns_online(config):
    configs = dict.fromkeys(BUILT_IN, config) | {"refit": "intents"}
    strategies = {name: plan(name, config=configs[name]).config.strategy for name in BUILT_IN}
    assert set("+".join(strategies.values()).split("+")) == set(PARTS) - {"frozen", "offline"}
    assert (strategies["joint"], list(plan("joint").space.dimensions)) == ("er+ip_reg+ewc", JOINT)


def test_the_papers_space_is_its_whole_grid():
    grid = plan("paper")
    assert (grid.config.sweep.search, grid.trials, plan("paper", trials=4).trials) == ("grid", 9, 4)


def test_a_choice_can_set_the_options_of_two_parts_together():
    pairs = [{"er": {"replay_size": size}, "l2": {"lam": size / 2}} for size in (2, 4)]
    grid = plan({"strategy": "er+l2", "params": pairs})
    params = grid.config_at(grid.in_use({"params": pairs[1]})).params
    assert (params["er"]["replay_size"], params["l2"]["lam"]) == (4, 2)


def test_yaml_python_and_a_dict_say_the_same(tmp_path):
    (tmp_path / "space.yaml").write_bytes(
        b"\xef\xbb\xbfstrategy: er+l2\r\n"
        b"update:\r\n  lr: {loguniform: [1e-5, 1e-2]}\r\n  epochs: [1, 2]\r\n"
        b"params: {er.buffer_size: {randint: [4, 9]}}\r\n"
        b"params.l2.lam: {quniform: [0, 1, 0.25]}\r\n"
    )
    (tmp_path / "space.py").write_text(
        "from ray import tune\n"
        "SPACE = {'strategy': 'er+l2', 'update.lr': tune.loguniform(1e-5, 1e-2),\n"
        "  'update.epochs': tune.choice([1, 2]), 'params.er.buffer_size': tune.randint(4, 9),\n"
        "  'params': {'l2': {'lam': tune.quniform(0, 1, 0.25)}}}"
    )
    space = read_space(tmp_path / "space.yaml")
    assert space == read_space(tmp_path / "space.py")
    assert space.dimensions == {
        "update.lr": Range(low=1e-5, high=1e-2, log=True),
        "update.epochs": Choice(values=[1, 2]),
        "params.er.buffer_size": Range(low=4, high=8, whole=True),
        "params.l2.lam": Range(low=0, high=1, step=0.25),
    }


def test_a_range_of_sizes_gives_whole_numbers_and_a_narrow_one_keeps_its_digits():
    dimensions = plan({"params.er.buffer_size": {"loguniform": [4, 100]}}).space.dimensions
    assert dimensions["params.er.buffer_size"].grid(4) == [4, 12, 34, 100]
    assert Range(low=0.999, high=0.9999).grid(4) == [0.999, 0.9993, 0.9996, 0.9999]


def test_a_setting_pins_a_searched_key_and_trials_get_only_validation_data():
    pinned = plan("joint", "update.lr=0.5", "eval.pool=test")
    config = pinned.config_at(pinned.corner)
    assert list(pinned.space.dimensions) == JOINT[1:]
    assert (config.update.lr, config.eval.pool) == (0.5, "validation")


def test_a_key_counts_only_for_the_strategies_that_use_it():
    mixed = plan({"strategy": ["er", "l2"], "params.l2.lam": [1, 2]})
    assert mixed.in_use({"strategy": "er", "params.l2.lam": 2}) == {"strategy": "er"}
    params = mixed.config_at({"strategy": "l2", "params.l2.lam": 2}).params
    assert params == {"l2": {"lam": 2}, "every": {"episodes": 1}}


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        ("jiont", [], "Did you mean 'joint'"),
        ("joint", ["strategy=er+ewc"], "has no part 'ip_reg'"),
        ("joint", ["cluster.zero_stage=3"], "second derivatives"),
        ("er", ["params.eer.buffer_size=3"], "Did you mean 'params.er'"),
        ("er", ["sweep.wandb.api_key=hunter2"], "^sweep.wandb.api_key holds a credential"),
        ({"update.lrr": [1, 2]}, [], "Did you mean 'update.lr'"),
        ({"params.er.bufer_size": [1, 2]}, [], "Did you mean 'params.er.buffer_size'"),
        ({"params.err.buffer_size": [1, 2]}, [], "has no part 'err'"),
        ({"params.l2.lam": [1, 2]}, [], "has no part 'l2'"),
        ({"params.l2.lam": 1, "update.lr": [1, 2]}, [], "has no part 'l2'"),
        ({"params.ewc.decay": [0.1, 0.2]}, ["strategy=ewc"], "unless params.ewc.online"),
        ({"update.lr": [1, 2]}, ["strategy=frozen"], "never updates"),
        ({"update.lr": [1, 2]}, ["update.lr=1"], "nothing to search"),
        ({"update.lr": [1, -1]}, [], "update.lr=-1 cannot be used"),
        ({"update.lr": []}, [], "list of 1 to"),
        ({"update.lr": {"log_uniform": [1, 2]}}, [], "Did you mean 'loguniform'"),
        ({"update.lr": {"min": 1, "max": 2}}, [], "not a way to draw values"),
        ({"update.lr": {"loguniform": [0, 1]}}, [], "above 0"),
        ({"update.lr": {"uniform": [2, 1]}}, [], "must rise"),
        ({"update.lr": {"uniform": "1, 2"}}, [], "takes the numbers"),
        ({"update.lr": tune.randn()}, [], "only these of Tune's domains"),
        ({"update.lr": tune.sample_from(abs)}, [], "only these of Tune's domains"),
        ({"update.lr": [1, 2], "update": {"lr": 3}}, [], "twice"),
        ({"stream.alpha": {"uniform": [0.5, 2]}}, [], "stream.alpha=2.0 cannot be used"),
        ({"strategy": ["er", "ip_reg"]}, [], "needs replayed examples"),
        ({"data.ood": ["a.jsonl", "b.jsonl"]}, [], "its value or its choices"),
        ({"eval.pool": ["test", "validation"]}, [], "only the validation pool"),
        ({"data": [{"split_seed": 1}, {"split_seed": 2}]}, [], "data.split_seed cannot be searched"),
        ({"pretrain.lr": [1, 2]}, [], "all trials start from one f_0"),
    ],
)
def test_a_senseless_space_is_refused(space, settings, message):
    with pytest.raises(InputError, match=message):
        plan(space, *settings)


def test_a_grid_past_the_limit_is_refused_without_being_built():
    with pytest.raises(InputError, match=r"The grid has [0-9,]{11,} points"):
        assert plan("joint", "sweep.search=grid", "sweep.grid_points=1000").trials


def test_a_fault_in_a_python_space_names_its_line(tmp_path):
    (tmp_path / "space.py").write_text("SPACE = {}\nSPACE['a'] = tune.choice([1])")
    with pytest.raises(InputError, match=r"space\.py, line 2: NameError"):
        read_space(tmp_path / "space.py")


def test_qrandint_has_the_values_that_tune_draws():
    domain = tune.qrandint(1, 128, 16)
    values = read_space({"update.epochs": domain}).dimensions["update.epochs"].grid(50)
    assert values == sorted(set(domain.sample(size=500, random_state=0)))


def test_a_config_file_keeps_no_misspelt_part_and_does_not_undo_a_grid(tmp_path):
    (tmp_path / "c.yaml").write_text("sweep.search: optuna")
    assert plan("paper", config=tmp_path / "c.yaml").config.sweep.search == "grid"
    (tmp_path / "c.yaml").write_text("params.eer.buffer_size: 3")
    with pytest.raises(InputError, match=r"Did you mean 'params\.er'"):
        plan("er", config=tmp_path / "c.yaml")
