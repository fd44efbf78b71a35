"""These tests run the user's commands on real Ray. They share one process, so that they share one cluster."""

import pytest

from tests.support.cluster import running_cluster


@pytest.fixture(scope="package", autouse=True)
def private_cache(tmp_path_factory):
    """The demo's model is trained anew, and no test joins a developer's cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, private_cache):
    """Two nodes of one core each, with a job server."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), nodes=2) as running:
        yield running
