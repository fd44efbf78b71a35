import pytest

from sim.config.layers import BUILT_IN
from sim.core.errors import InputError
from sim.resolve.load import load_config, parts_of
from sim.results.writer import write_config

PLUGIN = """
import strategies

class MyMethod(strategies.Strategy):
    class Options(strategies.Options):
        strength: float = 1.0
"""


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"log"}))
def test_a_saved_config_loads_as_it_was(name, tmp_path):
    prompt = "Q: {input} C: {context}" if name == "facts" else "Q: {question} C: {context}"
    config = load_config(name, ["strategy=mir+l2", f"model.prompt={prompt}", "data.ood=[]"])
    write_config(tmp_path, config)
    assert load_config(tmp_path / "config.yaml") == config


def test_overrides_win_over_a_file_and_that_over_its_base(tmp_path):
    text = "\ufeffbase: small\r\nupdate.lr: 1e-5\r\nupdate:\r\n  epochs: 2\r\nseed: 3\r\n"
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    config = load_config(tmp_path / "mine.yaml", ["seed=4"])
    assert (config.model.name, config.update.lr, config.update.epochs, config.seed) == (
        "google-t5/t5-small",
        1e-5,
        2,
        4,
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("update.lrr=1", "Unknown key 'update.lrr'. Did you mean 'update.lr'?"),
        ("data.upstrem=a.csv", "Unknown key 'data.upstrem'. Did you mean 'data.upstream'?"),
        ("data.colums.input=a", "Did you mean 'data.columns.input'?"),
        ("lr=1", "Did you mean 'update.lr'?"),
        ("params.er.bufer_size=1", "Did you mean 'params.er.buffer_size'?"),
        ("params.eer.buffer_size=1", "Did you mean 'params.er'?"),
        ("params.l2.lam=-1", "params.l2.lam=-1 cannot be used"),
        ("update.lr=.nan", "finite"),
        ("update.epochs=true", "update.epochs=True cannot be used"),
        ("stream.alpha=1.5", "less than or equal to 1"),
        ("stream.episodes=100000 stream.size=101", "10,100,000 queries; the limit is 10,000,000"),
        ("cluster.zero_stage=4", "1, 2 or 3"),
        ("update=3", "group of keys"),
        ("seed", "Write key=value"),
        ("model.prompt={question}", "{context}"),
        ("strategy=ewx", "Did you mean 'ewc'?"),
        ("strategy=ip_reg", "Use 'er+ip_reg' or 'mir+ip_reg'"),
        ("strategy=frozen+l2", "Use 'frozen' or 'l2'"),
        ("strategy=er+l2+er", "twice. Use 'er+l2'"),
        ("strategy=er+mir", "Use 'er' or 'mir'"),
        ("strategy=er+ip_reg cluster.zero_stage=3", "second derivatives"),
        ("strategy=missing.py:Mine", "No such file"),
        ("strategy=json.JSONDecoder", "not a subclass"),
    ],
)
def test_a_bad_setting_is_explained(setting, message):
    with pytest.raises(InputError) as raised:
        load_config("demo", setting.split())
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [", "line "),
        ("- seed", "key: value"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("base: mine.yaml", "its own `base`"),
        ("seed: " + "[" * 5000, "nested too deeply"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message) as raised:
        load_config(tmp_path / "mine.yaml")
    assert "mine.yaml" in str(raised.value)


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("lab.py:MyMethod", "my_method"),
        ("lab.MyMethod", "my_method"),
        ("lab:MyMethod", "my_method"),
        ("ours", "ours"),
    ],
)
def test_a_users_class_by_file_import_path_or_entry_point(tmp_path, monkeypatch, reference, name):
    (tmp_path / "lab.py").write_text(PLUGIN)
    (package := tmp_path / "lab-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[evolvesim.strategies]\nours = lab:MyMethod\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    parts = parts_of(load_config("demo", [f"strategy=er+{reference}", f"params.{name}.strength=3"]))
    assert (list(parts), parts[name][1].strength) == (["er", name], 3)
    with pytest.raises(InputError, match="valid number"):
        load_config("demo", [f"strategy={reference}", f"params.{name}.strength=much"])


def test_a_file_that_fails_to_load_shows_its_line(tmp_path):
    (tmp_path / "broken.py").write_text("x = 1\ny = undefined\n")
    with pytest.raises(InputError, match=r"NameError at .*broken.py, line 2"):
        load_config("demo", [f"strategy={tmp_path}/broken.py:Mine"])


def test_fast_stands_for_its_keys_and_yields_to_those_beside_it(tmp_path):
    def shortcuts(config):
        return config.model.precision, config.model.train_embeddings

    (tmp_path / "fast.yaml").write_text("base: small\nfast: true\n")
    assert shortcuts(load_config(tmp_path / "fast.yaml")) == ("auto", False)
    assert shortcuts(load_config("small", ["model.precision=fp32", "fast=true"])) == ("fp32", False)
    assert load_config(tmp_path / "fast.yaml", ["fast=false"]) == load_config("small")
    assert shortcuts(load_config("paper")) == ("fp32", True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("model.precision=fp16", "T5's activations overflow"), ("fast=2", "true or false")],
)
def test_a_shortcut_that_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        load_config("small", [setting])


def test_the_limit_on_queries_is_for_a_sampled_stream_alone(tmp_path):
    (tmp_path / "log.csv").write_text("question,context,answer\nq,c,a\n")
    assert load_config("demo", ["stream.episodes=100000", "stream.size=100"])
    assert load_config("demo", {"stream.log": str(tmp_path / "log.csv"), "stream.size": 1_000_000})
    assert load_config("dialogue-paper", ["stream.episodes=20"])
