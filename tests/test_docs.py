"""The manual says what the code does."""

import re
import shlex

import pytest

import sim
from scripts import reference
from sim.commands.main import parse
from sim.config.layers import OfLog
from sim.config.schema import Config
from sim.config.validation import fields
from sim.metrics.builtin import METRICS
from sim.resolve.load import load_config
from sim.workflows.compare.plan import plan_comparison
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep
from tests.support.command import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
MADE_BY_THE_READER = {"mine.yaml", "runs/joint/best.yaml", "runs/mine/config.yaml"}


def keys():
    return [row for _, _, rows in reference.groups() for row in rows]


def test_the_reference_is_what_make_reference_writes():
    assert [page.name for page, text in reference.pages().items() if page.read_text() != text] == []


def test_the_reference_has_every_key_once_and_explains_it_in_words():
    names = [key for key, _ in keys()]
    assert len(names) == len(set(names)) and {key for key, _ in fields(Config)} <= set(names)
    for key, field in keys():
        assert len(field.description.split()) > 2 and not re.search("[α-ω]|f_0", field.description), key


def test_the_glossary_names_each_metric_as_the_product_does():
    glossary = (ROOT / "docs/glossary.md").read_text().lower()
    assert [key for key, metric in METRICS.items() if f"| {metric.title} | `{key}` |" not in glossary] == []


def test_the_python_reference_has_every_public_name():
    assert sorted(re.findall(r"::: sim\.(\w+)", (ROOT / "docs/api.md").read_text())) == sim.__all__


def test_the_overview_links_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/index.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")} - {"index.md"}


def test_every_cap_on_a_count_is_stated():
    for key, field in keys():
        for cap in (rule.le for rule in field.metadata if hasattr(rule, "le")):
            assert field.annotation not in (int, int | None) or f"most {cap:,}" in field.description, key


def test_the_guide_shows_its_example_whole_in_under_40_lines():
    source = (ROOT / "examples/my_strategy.py").read_text()
    assert source in (ROOT / "docs/strategies.md").read_text()
    assert source.count("\n") < 40


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_how_to_shows_the_config_that_it_runs():
    settings = (ROOT / "examples/decision.yaml").read_text().partition("\n")[2]
    assert settings in (ROOT / "docs/deployment.md").read_text()


def test_every_config_in_the_docs_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = [
        block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert blocks
    for block in blocks:
        (tmp_path / "config.yaml").write_text(block)
        assert plan_comparison(
            tmp_path / "config.yaml", [], None if "strategies" in block else ["er"], 1
        ).rows


def documented_commands():
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            yield from re.findall(r"(?:evolvesim |python sim/)(.*)", block.replace("\\\n", " "))


@pytest.mark.parametrize("command", sorted(set(documented_commands())))
def test_every_command_in_the_docs_is_accepted(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    name, *words = shlex.split(command, comments=True)
    given = parse([name.removesuffix(".py"), *words])
    if name == "serve" or getattr(given, "log", None) == "runs/live":  # They need saved results.
        return
    if "config" not in given or given.config in MADE_BY_THE_READER or "anchor.py" in command:
        return
    if getattr(given, "log", None):  # The reader brings the log and the model.
        given.settings += ["model.name=demo", "task=generate"]
        config = OfLog(ROOT / "examples/tickets_new.csv", given.config)
        given.settings += ["data.columns.input=text", "data.columns.answer=label"]
    else:
        config = given.config or "demo"
    if name == "compare":
        strategies = given.strategies and given.strategies.split(",")
        assert plan_comparison(config, given.settings, strategies, given.seeds).rows
    elif name == "sweep" and given.space:
        assert plan_sweep(config, given.settings, read_space(given.space), given.trials).trials
    else:
        assert load_config(config, given.settings)


def test_the_space_in_the_docs_loads(tmp_path):
    (block,) = re.findall(
        r'```yaml title="space.yaml"\n(.*?)```', (ROOT / "docs/sweep.md").read_text(), re.DOTALL
    )
    (tmp_path / "space.yaml").write_text(block)
    assert len(plan_sweep("demo", [], read_space(tmp_path / "space.yaml"), None).space.dimensions) == 4
