"""The console, in a real browser."""

from contextlib import contextmanager

import httpx2
import pytest
from fastapi.testclient import TestClient

from sim.commands.main import main
from sim.config.schema import ServeConfig
from sim.report.console_page import Heading
from sim.workflows.serve.access import ADMIN_KEY, Keys
from sim.workflows.serve.http.routes import Routes, RoutesSpec
from tests.serving.test_withdrawing import AFTER, BEFORE, MISTAKE
from tests.support.pages import MARKUP
from tests.support.server import ADMIN, serving


@pytest.fixture(scope="module")
def server(run, ticket_folder):
    settings = ["serve.wait_seconds=0", "update.epochs=12", "gate.budget=null"]
    with serving(
        ticket_folder / "console-output", run.path, "--out", ticket_folder / "console", *settings
    ) as own:
        yield own


@contextmanager
def console(browser, server, password=ADMIN, width=375):
    context = browser.new_context(
        http_credentials={"username": "any", "password": password}, viewport={"width": width, "height": 700}
    )
    page = context.new_page()
    page.goto(server.url)
    yield page
    context.close()


def press(within, label):
    with getattr(within, "page", within).expect_navigation():
        within.get_by_role("button", name=label, exact=True).click()


def row(page, text):
    return page.locator("#feedback tr", has_text=text)


def test_an_operator_on_a_phone_finds_a_mistake_and_withdraws_it_alone(server, browser):
    for version, (text, label) in enumerate([BEFORE, MISTAKE, AFTER], 1):
        server.admin.post("/v1/feedback", json={"id": server.ask(text).id, "answer": label})
        server.wait_for_version(version)
    assert server.says(MISTAKE[0])[0] == MISTAKE[1]

    with console(browser, server) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.locator("#row-releases-0 path").count()
        page.get_by_label("Search the feedback").fill("Fo Zebra")
        press(page, "Search")
        assert page.locator("#feedback tbody tr").count() == 1
        row(page, "zebra").get_by_role("link", name="version 2").click()
        assert "it fixes 1 of 1 correction" in page.locator("#version-2").inner_text()
        press(row(page, "zebra"), "Withdraw")
        server.wait_for_version(4)
        page.goto(server.url)
        assert "withdrawn" in row(page, "zebra").inner_text()
        assert "learned in version 4" in row(page, AFTER[0]).inner_text()
        assert "from version 1" in page.locator("#version-4").inner_text()
    assert [server.says(text)[0] == label for text, label in (BEFORE, MISTAKE, AFTER)] == [True, False, True]


def test_each_other_button_does_what_its_route_does_and_text_stays_text(server, browser):
    held = server.ask(f"login {MARKUP}", user=MARKUP, stream=True)
    server.feedback(next(iter(held)), answer=MARKUP, comment=MARKUP)
    with console(browser, server, width=1200) as page:
        assert row(page, "held").inner_text().count(MARKUP) == 4 and not page.locator("img").count()
        press(page, "Pause learning")
        press(row(page, "held"), "Approve")
        assert server.versions()["paused"] and "waiting" in row(page, "login").inner_text()
        live = server.versions()["live"]
        press(page, "Go on learning")
        server.wait_for(lambda: server.versions()["live"] > live)
        page.reload()
        newest = f"#version-{server.versions()['live']}"
        press(page.locator(newest), "Pin")
        press(page.locator("#version-0"), "Restore")
        assert "version 0" in page.title() and "pinned" in page.locator(newest).inner_text()
        press(row(page, "login"), "Dismiss")
        page.get_by_label("The user or the question").fill(MARKUP)
        page.get_by_label("for good").check()
        press(page, "Forget")
        assert "script" not in page.inner_text("body") and "deleted" in page.locator(newest).inner_text()


def test_another_sites_form_changes_nothing_although_the_browser_has_the_password(server, browser):
    with console(browser, server) as page:
        page.goto("about:blank")
        page.set_content(
            f'<form method="post" action="{server.url}/"><button name="action" value="pause">Win</button>'
        )
        press(page, "Win")
        assert "not from this console" in page.inner_text("body")
    assert not server.versions()["paused"]


def test_a_wrong_password_and_a_start_get_pages(server, monkeypatch):
    refused = httpx2.get(server.url, auth=("", "wrong"))
    assert (refused.status_code, refused.headers["content-type"][:9]) == (401, "text/html")
    assert ADMIN_KEY in refused.text and "Basic" in refused.headers["www-authenticate"]
    monkeypatch.setenv(ADMIN_KEY, ADMIN)
    routes = Routes(RoutesSpec(ServeConfig(), Keys.from_environment()[0], Heading(*"abcd")))
    starting = TestClient(routes.app).get("/", auth=("", ADMIN))
    assert (starting.status_code, starting.headers["refresh"]) == (
        503,
        "2",
    ) and "<h1>One moment" in starting.text


def test_the_forget_command_reaches_a_running_server(server, ticket_folder, monkeypatch, capfd):
    reply = server.ask("refund yak")
    server.feedback(reply, correct=False)
    found = server.admin.get("/v1/feedback", params={"q": reply.id}).json()["data"]
    assert [(piece["question"], piece["state"]) for piece in found] == [("refund yak", "noted")]
    command = ["forget", str(ticket_folder / "console"), "--question", "refund yak"]
    monkeypatch.delenv(ADMIN_KEY, raising=False)
    assert main(command) == 2 and ADMIN_KEY in capfd.readouterr().err
    monkeypatch.setenv(ADMIN_KEY, ADMIN)
    assert [main(command), main(command)] == [0, 2]
    assert server.admin.get("/v1/feedback", params={"q": "yak"}).json()["data"] == []
