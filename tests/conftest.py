import gc
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from markupsafe import Markup

# Two test processes share the cores, so idle threads must not spin.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OMP_NUM_THREADS"] = "1"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

# The search for doctests would import these files, and one of them makes its process pass for macOS.
collect_ignore = ["fixtures", "support"]


def pytest_collection_modifyitems(items):
    """Start the longest group of tests first, so that the other process does the rest meanwhile."""
    items.sort(key=lambda item: item.path.parent.name != "distributed")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk through every object of torch and transformers.


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Each run ends with a full collection, which need not walk through what earlier modules have left."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def blank_charts():
    """Charts are plotted but not rendered in this process, since that takes half of a tiny run's time."""
    from sim.report.drawing import Canvas

    render = Canvas._svg
    with patch.object(Canvas, "_svg", lambda canvas, figure: Markup("<svg></svg>")):
        yield render


@pytest.fixture
def rendered_charts(blank_charts, monkeypatch):
    """Charts are rendered after all, as they are by any command that a test starts."""
    monkeypatch.setattr("sim.report.drawing.Canvas._svg", blank_charts)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder that holds a tiny random `t5`, `bart`, `gpt2` and `chat` model."""
    from tests.support.tiny import write_all

    return write_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def task(models):
    """The QA task, opened on the tiny `t5`."""
    from tests.support.tiny import task_of

    return task_of(models / "t5")


@pytest.fixture(scope="session")
def process_group():
    """A group of one rank. A run with `cluster.local=true` may have made it already, and leaves it."""
    from cluster.local import local_rank
    from cluster.training.engine import import_deepspeed

    with local_rank(threads=1, on_gpu=False):
        import_deepspeed(on_gpu=False)
    gc.freeze()  # DeepSpeed collects several times as each engine starts.


@pytest.fixture
def one_rank(process_group):
    """This process is the only rank."""
    from tests.support.ranks import environment

    with patch.dict(os.environ, environment(0, 1) | {"DS_ACCELERATOR": "cpu"}):
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the samples of the real datasets are not beside the checkout")
    return folder


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty hub on this machine, which this process asks in place of the real one, with empty caches."""
    import datasets
    from huggingface_hub import constants, hf_api

    from sim.data.hub import _commit_of
    from tests.support.hub import running_hub

    with running_hub() as hub:
        for name in (
            "HF_HUB_OFFLINE",
            "HF_DATASETS_OFFLINE",
            "HF_UPDATE_DOWNLOAD_COUNTS",
            "USE_PARQUET_EXPORT",
        ):
            monkeypatch.setattr(datasets.config, name, False)
        for owner, name, value in [
            (
                constants,
                "HUGGINGFACE_CO_URL_TEMPLATE",
                constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url),
            ),
            (constants, "ENDPOINT", hub.url),
            (constants, "HF_HUB_OFFLINE", False),
            (constants, "HF_HUB_DISABLE_TELEMETRY", True),
            (constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache")),
            (hf_api.api, "endpoint", hub.url),
            (datasets.config, "HF_ENDPOINT", hub.url),
            (datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache"),
        ]:
            monkeypatch.setattr(owner, name, value)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        _commit_of.cache_clear()
        yield hub


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, which can reach only this machine. CI fails without it, and others skip the test."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("`chromium` is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, NO_NAMES])
