"""What users' programs may rely on. A line of `public.txt` is never removed."""

import inspect
import re
import sys

import pytest

import sim
import strategies
from sim.commands.main import build_parsers
from sim.config.layers import BUILT_IN as CONFIGS
from sim.config.schema import Config
from sim.config.validation import fields
from sim.metrics.builtin import METRICS
from sim.scorers.builtin import SCORERS
from sim.streams.builtin import STREAMS
from sim.tasks.builtin import TASKS
from sim.workflows.sweep.declarations import BUILT_IN as SPACES
from strategies.plugin import Plugin
from strategies.registry import BUILT_IN, TRIGGERS
from tests.support.command import ROOT, call, succeeded


def signature(function):
    """Names, order and which are optional; neither types nor the defaults' values."""
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def members(owner):
    if owner is strategies.Learner:  # Its bases only sort its methods.
        for base in owner.__bases__[:-1]:
            yield from members(base)
    inherited = ["name", "Options"] * (Plugin in owner.__bases__)
    for name in [*inherited, *getattr(owner, "__annotations__", ()), *vars(owner)]:
        if not name.startswith(("_", "model_")):
            value = vars(owner).get(name)
            yield name + (signature(value) if inspect.isfunction(value) else "")


def is_promised(owner, member):
    """Of the extension points, only the members that their page shows are public."""
    name = member.partition("(")[0]
    shown = re.search(rf"`(self\.)?{name}[`(]", (ROOT / "docs/extending.md").read_text())
    return bool(shown) or owner not in (sim.Task, sim.Scorer, sim.Metric, sim.Stream)


def surface():
    for package in (sim, strategies):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            yield path + (signature(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value):
                yield from (f"{path}.{member}" for member in members(value) if is_promised(value, member))
    for name, command in build_parsers()[1].items():
        yield f"evolvesim {name}"
        yield from (f"evolvesim {name} {flag}" for flag in command._option_string_actions if "-h" not in flag)
    yield from (f"config {name}" for name in CONFIGS)
    yield from (f"space {name}" for name in SPACES)
    yield from (f"key {key}" for key, _ in fields(Config))
    for kind, known in {"task": TASKS, "scorer": SCORERS, "metric": METRICS, "stream": STREAMS}.items():
        for name, plugin in known.items():
            yield f"{kind} {name}"
            yield from (f"key {key}" for key, _ in fields(plugin.Options, f"{name}."))
    yield from (
        f"key sweep.weights.{each.name}" for task in TASKS.values() for each in task.metrics if each.role
    )
    for name, part in (BUILT_IN | TRIGGERS).items():
        yield f"part {name}"
        yield from (f"key {key}" for key, _ in fields(part.Options, f"params.{name}."))


def test_the_public_interface_is_the_listed_one():
    assert sorted(set(surface())) == (ROOT / "tests/public.txt").read_text().splitlines()


@pytest.mark.parametrize("command", ["run", "compare", "serve --config demo"])
def test_a_config_error_waits_for_no_large_library(command):
    code = "from sim.commands.main import main; main()"
    result = call(sys.executable, "-X", "importtime", "-c", code, *command.split(), "update.lrr=1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Did you mean 'update.lr'?" in result.stderr and "pydantic" in imported
    assert not imported & {"jinja2", "numpy", "pandas", "ray", "torch"}


def test_help_waits_for_no_library():
    result = call(sys.executable, "-X", "importtime", ROOT / "sim/run.py", "--help")
    assert "--resume" in succeeded(result)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "pandas", "pydantic", "ray", "rich", "torch"}
