"""`report.html`, in Chromium."""

import json
import shutil

import pytest

import sim
from sim.report.page import write_report
from tests.support.command import evolvesim, succeeded
from tests.support.pages import MARKUP, cells

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]


def test_it_leads_with_the_decision_then_pictures_then_queries(demo, visit):
    run = demo[0]
    page = visit(run.path / "report.html")
    headings = page.locator("h2").all_inner_texts()
    assert headings[0] in demo[1].stdout and "finetune" not in headings[0]
    assert headings[1:6] == [
        "What was gained",
        "What was lost",
        "What it cost",
        "How sure",
        "What to try next",
    ]
    assert headings[6].startswith("What was learned") and headings.index("The queries that changed") > 7
    assert f"to {run.summary['final']['okg']:.1f}%, on 200 test queries" in page.inner_text("#decision")
    sections = ("metrics", "other_metrics", "shift", "stream", "gradients", "frontiers")
    assert [page.locator(f"#{name} svg").count() for name in sections] == [4, 7, 1, 1, 3, 2]
    assert cells(page, "frontier")[1][2] == "loses more"


def test_a_single_run_that_forgets_is_not_advised(demo, visit, tmp_path):
    run = sim.load(demo[0].path / "beside")
    page = visit(write_report([run.path], tmp_path / "page.html"))
    assert page.inner_text("#decision > h2") == "Do not update."
    tests = run.held_out.query("set == 'ukr' and initial_correct")
    assert (
        f"{len(tests)} that it used to get right, it now gets {(~tests['correct']).sum()} "
        in page.inner_text("#decision")
    )
    assert {row[0]: row[3] for row in cells(page, "results")} == {
        run.scorecard.by_key[key].name: f"{value:.1f}" for key, value in run.summary["final"].items()
    }


def test_the_search_finds_a_changed_query_in_any_row(demo, visit):
    page = visit(demo[0].path / "report.html")
    lost = sim.load(demo[0].path / "beside").held_out.query("initial_correct and not correct").iloc[0]
    page.get_by_label("Search").fill(f"{lost['context'].upper()} {lost['question']}")
    shown = page.locator("#changed tbody tr:visible").all_inner_texts()
    assert 0 < len(shown) < 5 and any(lost["question"] in row and lost["prediction"] in row for row in shown)
    page.get_by_label("Search").fill("nowhere")
    assert page.inner_text("#found").startswith("0 of") and not page.locator("#changed h3:visible").count()


def test_text_and_charts_follow_dark_mode_but_print_in_black(demo, visit):
    page = visit(demo[0].path / "report.html")

    def brightness(selector, style):
        return int(
            page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{style}")[4:].split(",")[0]
        )

    page.emulate_media(color_scheme="dark")
    assert brightness("body", "backgroundColor") < 50 and brightness("#metrics text", "fill") > 200
    page.emulate_media(media="print")
    assert brightness("body", "backgroundColor") == 255 and brightness("#metrics text", "fill") < 50
    assert page.locator(".scroll:visible").evaluate_all(
        "all => all.every(each => each.scrollHeight <= each.clientHeight + 1)"
    )


def test_no_row_or_section_is_empty(comparison, visit):
    page = visit(comparison[0].path / "report.html")
    assert all(
        page.locator("table").evaluate_all("all => all.map(each => each.querySelectorAll('td').length)")
    )
    empty = [
        row[0]
        for name in ("results", "frontier", "costs")
        for row in cells(page, name)
        if set(row[1:]) <= {"–", ""}
    ]
    assert empty == []


def test_a_comparison_shows_its_failure_and_hides_a_row_on_a_click(comparison, visit):
    saved = comparison[0]
    page = visit(saved.path / "report.html")
    assert "ZeroDivisionError" in page.locator(".caution").first.inner_text()
    assert "has no completed run, and is left out" in page.inner_text("#decision")
    assert [row[2] for row in cells(page, "results")] == [f"{ukr:.1f}" for ukr in saved.table["ukr"].dropna()]
    finetune, replay = (page.locator(f"#metrics [id^=row-{index}-]").first for index in (1, 3))
    assert finetune.is_visible()
    page.get_by_label("finetune").click()
    assert (finetune.is_visible(), replay.is_visible()) == (False, True)


def test_a_phone_needs_no_sideways_scrolling(comparison, visit):
    page = visit(comparison[0].path / "report.html")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_users_text_stays_text_in_a_report_of_several_runs(demo, comparison, visit, tmp_path):
    marked = shutil.copytree(demo[0].path, tmp_path / "marked")
    text = {"question": MARKUP, "context": MARKUP, "prediction": MARKUP, "answers": [MARKUP]}
    for name in ("queries.jsonl", "held_out.jsonl"):
        rows = map(json.loads, (marked / name).read_text().splitlines())
        (marked / name).write_text("".join(json.dumps(row | text) + "\n" for row in rows))
    other = comparison[0].runs["finetune"][0].path
    succeeded(evolvesim("report", marked, other, "--out", tmp_path / "both.html"))
    page = visit(tmp_path / "both.html")
    assert [row[0] for row in cells(page, "results")] == ["er", "finetune"]
    assert page.locator(".examples td").nth(1).text_content() == MARKUP
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0) and page.title() != "ran"
