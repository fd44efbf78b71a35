"""`evolvesim serve` on Ray Serve, driven by OpenAI's client, with its page in Chromium."""

import re

import psutil
import pytest

import sim
from tests.support.command import ROOT, listening_hosts
from tests.support.pages import MARKUP
from tests.support.server import ADMIN, serving
from tests.support.tickets import write_scenario

pytestmark = [pytest.mark.xdist_group("distributed"), pytest.mark.filterwarnings("ignore::UserWarning")]

TEXT = "parcel ba be bi"
SETTINGS = [
    "cluster.local=false",
    f"strategy=er+{ROOT}/tests/support/plugins/steered.py:Steered",
    "serve.wait_seconds=0",
    "serve.new_labels=accept",
    "update.epochs=12",
    "gate.budget=null",
    "gate.retries=0",
]


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    """The server of a tiny classifier's finished run."""
    folder = tmp_path_factory.mktemp("server")
    run = sim.simulate(None, write_scenario(folder), out=folder / "run")
    arguments = [run.path, "--out", folder / "server", *SETTINGS]
    with serving(folder / "output", *arguments, **cluster.variables) as running:
        yield running
        assert running.stop() == 0, running.output


def title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def correct(server, question, answer):
    """Send a correction, and wait until its update has been released or refused."""
    before = server.versions()
    assert server.feedback(server.ask(question), answer=answer)["counted"]

    def is_over():
        versions = server.versions()
        is_listed = any(len(versions[key]) > len(before[key]) for key in ("data", "refused"))
        return is_listed and not versions["updating"]

    server.wait_for(is_over)


def test_a_replica_of_ray_serve_takes_the_requests(server, cluster):
    alive = [actor["class_name"] for actor in cluster.listed("actors") if actor["state"] == "ALIVE"]
    assert any(name.startswith("ServeReplica:") for name in alive), alive


def test_ray_serve_listens_on_loopback_alone(server):
    processes = psutil.Process().children(recursive=True)
    serve = [process for process in processes if re.match("ray::(ServeReplica|Proxy)", title(process))]
    assert len(serve) >= 2
    assert listening_hosts(serve) == {"127.0.0.1"}


def test_a_correction_makes_a_version_and_a_restore_takes_it_back(server):
    wrong, version = server.says(TEXT)
    assert wrong != "Urgent"
    correct(server, TEXT, "Urgent")
    answer, corrected = server.says(TEXT)
    assert (answer, corrected > version) == ("Urgent", True)
    assert server.restore(version)["live"] == version
    assert server.says(TEXT) == (wrong, version)


def test_the_page_shows_traffic_versions_and_users_text_as_text(server, browser):
    correct(server, f"login {MARKUP}", MARKUP)
    correct(server, TEXT, "raise")  # The strategy fails on this label, with markup in its message.
    live = server.versions()["live"]

    page = browser.new_page(
        http_credentials={"username": "any", "password": ADMIN}, viewport={"width": 400, "height": 800}
    )
    messages = []
    page.on("console", lambda message: messages.append(message.text))
    page.goto(server.url)
    assert page.title() == f"evolvesim: encoder is serving version {live}"
    marked_up = page.locator("#feedback tbody tr").nth(1)
    assert marked_up.locator("[data-name=Query]").inner_text() == f"login {MARKUP}"
    assert MARKUP in marked_up.locator("[data-name=Feedback]").inner_text()
    refused, released, *_ = page.locator("#versions tbody tr").all_inner_texts()
    assert refused.startswith("Refused") and "<b>told to</b>" in refused
    assert released.startswith(f"Version {live}, live")
    assert page.locator("#traffic svg").count() == 2
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert messages == []
