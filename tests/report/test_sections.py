"""A section of the report is one file, also if it belongs to one task."""

import json
import shutil
import sys

import pytest

from sim.report import sections
from sim.report.page import write_report
from tests.support.command import ROOT

FILE = '''
from sim.report.section import Section

TEMPLATE = """
<h2 id="longest">{{ question }}</h2>
{{ parts.chart_section(charts, "lengths", "Lengths", "") }}
"""


def content(subject, canvas):
    questions = subject.first.queries["question"]
    with canvas.chart("lengths", "Characters in a query") as axes:
        axes.plot(questions.str.len())
    return {"question": "<b>" + max(questions, key=len)}


SECTION = Section(order=35, template=TEMPLATE, content=content, task=TASK)
'''


@pytest.fixture
def page_with(tmp_path, monkeypatch):
    def page(task=None, lineage=("qa",)):
        """The report of a saved run of this lineage, once a section for `task` lies beside the others."""
        run = shutil.copytree(ROOT / "tests/fixtures/format-3/run", tmp_path / "run")
        summary = json.loads((run / "summary.json").read_text())
        (run / "summary.json").write_text(json.dumps(summary | {"task_lineage": lineage}))
        (tmp_path / "longest.py").write_text(FILE.replace("TASK", repr(task)))
        monkeypatch.setattr(sections, "__path__", [*sections.__path__, str(tmp_path)])
        return write_report([run]).read_text()

    yield page
    sys.modules.pop(f"{sections.__name__}.longest", None)


def test_a_new_file_is_a_section_in_its_place_with_its_chart_and_its_text_escaped(page_with, rendered_charts):
    page = page_with()
    places = [page.index(f'id="{name}"') for name in ("decision", "metrics", "longest", "lengths", "results")]
    assert places == sorted(places)
    assert '<h2 id="longest">&lt;b&gt;' in page and "Characters in a query</figcaption><svg" in page
    assert (
        "stroke: currentColor"
        in page.partition("Characters in a query</figcaption>")[2].partition("</svg>")[0]
    )


@pytest.mark.parametrize(("lineage", "is_shown"), [(["qa"], False), (["router", "classify"], True)])
def test_a_task_s_section_is_shown_for_that_task_and_those_that_extend_it(page_with, lineage, is_shown):
    assert ('id="longest"' in page_with("classify", lineage)) == is_shown
