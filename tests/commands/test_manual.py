"""The tutorial, the guides and the notebook work as they are written, on the real models that they name."""

import json
import re
import shlex
import sys

import pytest

import sim
from tests.support.command import ROOT, call, evolvesim, succeeded
from tests.support.manual import follow, guides, shortened


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    demo, inspected, decided, asked, anchored = follow("tutorial.md", tmp_path).values()
    assert "finetune lost" in demo and "600 queries" in inspected
    assert "Update with refit." in decided and "gift card" in asked
    anchor, finetune = (
        sim.load(re.search("Results: (.*)", anchored)[1] + part).table["final"] for part in ("", "/beside")
    )
    assert anchor["ukr"] > finetune["ukr"] + 10 and anchor["okg"] < finetune["okg"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in guides() if page != "install.md"])
def test_a_guide(page, tmp_path):
    assert follow(page, tmp_path, shortened)


@pytest.mark.slow
def test_the_notebook(tmp_path):
    succeeded(evolvesim("examples", tmp_path / "examples"))
    cells = json.loads((tmp_path / "examples/log_to_plot.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    script = "\n".join([*code, "print([len(chart.lines) for chart in charts])"])
    printed = succeeded(call(sys.executable, "-c", script, cwd=tmp_path / "examples"))
    assert "Update with: er@all" in printed and printed.endswith("[3, 3]\n")


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_the_command_that_the_demo_ends_with_runs(demo, tmp_path):
    _, *words = *shlex.split(demo[1].stdout.splitlines()[-1]), "--out", str(tmp_path / "next")
    assert "[6/6]" in succeeded(evolvesim(*shortened(words), cwd=demo[0].path.parents[1]))


def test_examples_are_written_once_and_never_over_a_users_files(tmp_path):
    succeeded(evolvesim("examples", cwd=tmp_path))
    mine = tmp_path / "examples/tickets.csv"
    assert mine.read_bytes() == (ROOT / "examples/tickets.csv").read_bytes()
    mine.write_text("mine")
    again = evolvesim("examples", cwd=tmp_path)
    assert (again.returncode, mine.read_text()) == (2, "mine") and "never overwritten" in again.stderr
