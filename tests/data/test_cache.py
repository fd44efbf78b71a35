"""Pools from the cache are the pools that would be built."""

import errno
import json
from unittest.mock import patch

import pytest

from sim.config.data import HubSource
from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.data import cache
from sim.data.hub import read_hub_rows
from sim.data.pools import build_pools
from sim.models.loading import open_generator
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.assets import RunAssets
from sim.tasks import reading
from sim.tasks.qa import demo_model, generated
from tests.support.assets import assets_of, read_corpus


@pytest.fixture
def pools(models, tmp_path, monkeypatch):
    """The pools of some settings, and whether they had to be built."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def pools(settings):
        config = load_config(
            "demo",
            {"model.name": str(models / "t5"), "data.corpus": "generated", "data.pool_size": 20} | settings,
        )
        with patch("sim.data.pools.build_pools", wraps=build_pools) as build:
            return assets_of(config).pools, build.called

    return pools


def test_only_what_shapes_the_pools_builds_them_again(pools, models):
    first, built = pools({})
    assert built
    assert pools({"seed": 1, "fast": True}) == (first, False)
    for settings in (
        {"data.split_seed": 1},
        {"data.pool_size": 21},
        {"data.split_by": "context"},
        {"eval.pool": "validation"},
        {"model.max_input_tokens": 30},
        {"model.name": str(models / "gpt2")},
    ):
        assert pools(settings)[1], settings


def test_an_edited_file_is_read_anew_and_any_text_survives(pools, tmp_path):
    for answer in ("007", 'é\u2028"\\'):
        rows = [
            {"question": row.question, "context": f"{answer} {row.context}", "answer": answer}
            for row in generated.records("music")[:30]
        ]
        (tmp_path / "own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (built, _), (cached, again) = (pools({"data.ood": str(tmp_path / "own.jsonl")}) for _ in range(2))
        assert (cached, again) == (built, False)
        assert {item.answers for item in cached.held_out["okg"]} == {(answer,)}


@pytest.fixture
def on_files(models, tmp_path, monkeypatch):
    """A config whose data is all in files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = {"model.name": str(models / "t5"), "data.corpus": "none", "data.pool_size": 20}
    for role, name in {"upstream": "upstream", "ood": "music"}.items():
        rows = [sample.row() for sample in generated.records(name)[:60]]
        (tmp_path / f"{role}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        settings[f"data.{role}"] = str(tmp_path / f"{role}.jsonl")
    return lambda **more: load_config("demo", settings | more)


def test_files_are_read_only_to_build_pools_and_give_the_same_assets_unread(on_files):
    resolved = ResolvedConfig(on_files())
    wanted = RunAssets(resolved, reading.read_corpus(resolved.components.task))
    with patch.object(reading, "read_source", wraps=reading.read_source) as read:
        for _ in range(2):
            found = assets_of(on_files())
            assert read.call_count == 2
            assert (found.pools, found.warnings) == (wanted.pools, wanted.warnings)
            assert found.input_fingerprints == wanted.input_fingerprints
        assets_of(on_files(**{"model.max_input_tokens": 30}))
        assert read.call_count == 4


def test_a_known_file_that_changes_is_noticed(on_files, tmp_path):
    before, file = assets_of(on_files()), tmp_path / "ood.jsonl"
    unread = read_corpus(on_files())
    file.write_text(file.read_text().replace("?", "!"))
    with pytest.raises(InputError, match="changed while it was being read"):
        list(unread["ood"]["ood"])
    after = assets_of(on_files())
    assert after.pools != before.pools and after.input_fingerprints != before.input_fingerprints
    file.write_text("{")
    with pytest.raises(InputError, match="malformed"):
        read_corpus(on_files())


def test_the_cache_is_bounded_and_a_damaged_file_is_replaced(pools, tmp_path):
    with patch.object(cache, "MOST_KEPT", 2):
        last = [pools({"data.split_seed": seed})[0] for seed in range(3)][-1]
    files = list(tmp_path.glob("evolvesim/pools/*.json"))
    assert len(files) == 2
    for file in files:
        file.write_text("")
    assert pools({"data.split_seed": 2}) == (last, True)


def test_pools_are_built_where_there_can_be_no_cache(pools, tmp_path):
    (tmp_path / "evolvesim").touch()
    first, built = pools({})
    assert built
    assert pools({}) == (first, True)


def test_a_read_only_cache_is_still_read(pools):
    first, _ = pools({})
    refusal = OSError(errno.EROFS, "Read-only file system")
    with patch.object(cache, "FileLock", side_effect=refusal), patch("os.utime", side_effect=refusal):
        assert pools({}) == (first, False)


def test_the_demo_needs_to_write_only_until_its_model_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config = load_config("demo", {"data.pool_size": 20})
    (tmp_path / "evolvesim").touch()
    with pytest.raises(InputError, match=f"{tmp_path}/evolvesim.*XDG_CACHE_HOME"):
        assets_of(config)
    (tmp_path / "evolvesim").unlink()
    demo_model.write_untrained(config.model, demo_model.cache_folder(config.model))
    with patch("sim.core.errors.TemporaryFile", side_effect=OSError(errno.EROFS, "Read-only file system")):
        assert assets_of(config)


def test_the_hubs_caches_are_named_with_their_variables(tmp_path, monkeypatch):
    (taken := tmp_path / "taken").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(taken / "hub"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", taken / "datasets")
    with pytest.raises(InputError, match=f"{taken}/hub.*HF_HUB_CACHE"):
        open_generator(ModelConfig(name="nobody/nothing"))
    with pytest.raises(InputError, match=f"{taken}/datasets.*HF_DATASETS_CACHE"):
        list(read_hub_rows(HubSource(hub=str(tmp_path))))


def test_the_report_is_told_when_ukr_is_measured_on_training_data():
    def warnings(**settings):
        config = load_config("demo", {"data.pool_size": 20} | settings)
        return "".join(assets_of(config).warnings)

    assert "training data" not in warnings()
    assert "ukr is measured on a part of data.upstream, the training data" in warnings(
        **{"data.upstream_test": []}
    )
