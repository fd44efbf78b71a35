"""The manual says what the code does."""

import json
import re
import shlex

import pytest

from sim.commands.main import parse
from sim.config.layers import OfLog
from sim.config.schema import Config
from sim.config.validation import fields
from sim.resolve.load import load_config
from sim.scorers.builtin import SCORERS
from sim.tasks.builtin import TASKS
from sim.workflows.compare.plan import plan_comparison
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep
from strategies.registry import BUILT_IN, TRIGGERS
from tests.support.command import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
MADE_BY_THE_READER = {"mine.yaml", "runs/joint/best.yaml"}


def keys():
    options = [
        row for name, part in (BUILT_IN | TRIGGERS).items() for row in fields(part.Options, f"params.{name}.")
    ]
    plugins = TASKS | SCORERS | {task.stream.name: task.stream for task in TASKS.values()}
    own = [row for name, plugin in plugins.items() for row in fields(plugin.Options, f"{name}.")]
    return [*fields(Config), *own, *options]


def reference_rows():
    for key, field in keys():
        default = (
            "required"
            if field.is_required()
            else f"`{json.dumps(field.default, default=str).strip(chr(34))}`"
        )
        yield f"| `{key}` | {default} | {field.description} |"


def test_the_config_reference_has_every_key_as_it_is():
    listed = re.findall(
        r"^\| `.*", (ROOT / "docs/config.md").read_text().partition("## Keys")[2], re.MULTILINE
    )
    assert sorted(listed) == sorted(reference_rows())


def test_every_cap_on_a_count_is_stated():
    for key, field in keys():
        for cap in (rule.le for rule in field.metadata if hasattr(rule, "le")):
            assert field.annotation not in (int, int | None) or f"most {cap:,}" in field.description, key


def test_the_tutorial_shows_its_example_whole_in_under_40_lines():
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
    assert settings in (ROOT / "docs/deciding.md").read_text()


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
    if "config" not in given or given.config in MADE_BY_THE_READER:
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
    (block,) = re.findall(r"```yaml space\n(.*?)```", (ROOT / "docs/sweep.md").read_text(), re.DOTALL)
    (tmp_path / "space.yaml").write_text(block)
    assert len(plan_sweep("demo", [], read_space(tmp_path / "space.yaml"), None).space.dimensions) == 4
