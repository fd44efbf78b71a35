import os
import sys
import uuid
from unittest.mock import patch

import pytest

import sim
from tests.support.cluster import running_cluster
from tests.support.command import BROKEN, ROOT, call, evolvesim, succeeded, survivors


@pytest.fixture(scope="package", autouse=True)
def private_cache(tmp_path_factory):
    """The demo's model is trained anew, and no test joins a developer's cluster."""
    with patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache"))):
        os.environ.pop("RAY_ADDRESS", None)
        yield


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """The default run, its output and the processes that it left."""
    folder, marker = tmp_path_factory.mktemp("demo"), uuid.uuid4().hex
    for name in ("strategies", "cluster"):  # A user's own files must not hide the product's packages.
        (folder / f"{name}.py").write_text("raise ImportError('the wrong module')")
    result = call(sys.executable, ROOT / "sim/run.py", cwd=folder, MARKER=marker)
    succeeded(result)
    (directory,) = (folder / "runs").iterdir()
    return sim.load(directory), result, survivors(marker)


@pytest.fixture(scope="package")
def comparison(tmp_path_factory, demo):
    """A comparison in which one row fails, its output, and the command that made it."""
    folder = tmp_path_factory.mktemp("comparison")
    (folder / "study.yaml").write_text('compare: {seeds: 1, settings: {"@again": {}}}')
    rows = f"er@again,finetune,{BROKEN}:Raising,er"
    command = ["compare", "--config", folder / "study.yaml", "--strategies", rows, "--out", folder / "out"]
    result = evolvesim(*command)
    assert (folder / "out/report.html").exists(), result.stdout + result.stderr
    return sim.load(folder / "out"), result, command


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """Two nodes of one core each, with a job server."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), nodes=2) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a page, which may ask for no other file and report no error."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert trouble == []
