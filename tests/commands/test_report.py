"""`report.html`, in Chromium."""

import json
import shutil

from tests.support.command import evolvesim, succeeded
from tests.support.pages import MARKUP, cells


def test_a_run_is_told_in_words_then_in_charts_and_examples(demo, visit):
    run = demo[0]
    page = visit(run.path / "report.html")
    assert page.locator("h2").all_inner_texts()[:3] == ["Learned", "Forgotten", "Cost"]
    tests = run.held_out.query("set == 'ukr' and initial_correct")
    assert f"lost {(~tests['correct']).sum()} of the {len(tests)}" in page.inner_text(".cards")
    assert {row[0]: row[3] for row in cells(page, "results")} == {
        key: f"{value:.1f}" for key, value in run.summary["final"].items()
    }
    charts = {
        name: page.locator(f"#{name} svg").count()
        for name in ("metrics", "shift", "stream", "gradients", "frontiers")
    }
    assert charts == {"metrics": 11, "shift": 1, "stream": 1, "gradients": 3, "frontiers": 2}
    assert cells(page, "frontier")[1][1] == f"{run.frontier_table.loc['final', 'auroc']:.2f}"
    assert (
        run.queries.query("not correct")["question"].iloc[0] in page.locator(".examples").first.inner_text()
    )


def test_a_comparison_shows_its_failure_and_hides_a_row_on_a_click(comparison, visit):
    saved = comparison[0]
    page = visit(saved.path / "report.html")
    assert "ZeroDivisionError" in page.locator(".caution").first.inner_text()
    assert [row[2] for row in cells(page, "results")] == [
        f"{ukr:.1f}".replace("nan", "–") for ukr in saved.table["ukr"]
    ]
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
    assert [row[0] for row in cells(page, "results")] == ["1 er", "2 finetune"]
    assert [row[0] for row in cells(page, "differences")] == ["finetune"]
    page.get_by_text("er, seed 0").click()
    assert page.locator(".examples td").nth(2).inner_text() == MARKUP
    assert page.locator("script, img").count() == 0
