import pytest

import sim
from tests.support.tickets import write_scenario


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "ticket_folder" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("serving"))
            item.add_marker(pytest.mark.filterwarnings("ignore::UserWarning"))


@pytest.fixture(scope="package")
def ticket_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield tmp_path_factory.mktemp("tickets")


@pytest.fixture(scope="package")
def settings(ticket_folder):
    return write_scenario(ticket_folder)


@pytest.fixture(scope="package")
def run(ticket_folder, settings):
    """A finished run of a tiny classifier under replay."""
    return sim.simulate(None, settings, out=ticket_folder / "run")
