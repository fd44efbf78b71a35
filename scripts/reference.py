"""Write the manual's pages on the config's keys and on the commands, from the code: `make reference`."""

import inspect
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cluster.config import Section
from sim.commands.main import build_parsers
from sim.config.schema import Config
from sim.config.validation import fields
from sim.core.wording import as_typed
from sim.scorers.builtin import SCORERS
from sim.tasks.builtin import TASKS
from strategies.registry import BUILT_IN, TRIGGERS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- `make reference` writes the rest of this page. -->\n"
Keys = list[tuple[str, Any]]


def summary(documented: object) -> str:
    """Return the first paragraph of a docstring."""
    return (inspect.getdoc(documented) or "").partition("\n\n")[0]


def groups() -> Iterator[tuple[str, str, Keys]]:
    """Yield each heading of the config's reference, with its text and its keys."""
    yield "### Top level", "", [(key, field) for key, field in fields(Config) if "." not in key]
    for name, field in Config.model_fields.items():
        if isinstance(section := field.annotation, type) and issubclass(section, Section):
            yield f"### {name}", summary(section), list(fields(section, f"{name}."))
    streams = {task.stream.name: task.stream for task in TASKS.values()}
    for heading, prefix, plugins in (
        ("Options of tasks", "", TASKS | streams),
        ("Options of scorers", "", SCORERS),
        ("Options of strategies and triggers", "params.", BUILT_IN | TRIGGERS),
    ):
        yield f"## {heading}", "", []
        for name, plugin in plugins.items():
            if keys := list(fields(plugin.Options, f"{prefix}{name}.")):
                yield f"### {name}", summary(plugin), keys


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a Markdown table, or nothing if it has no rows."""
    head = list(header)
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "\n".join(
        f"| {line} |" for line in (" | ".join(head), " | ".join(["---"] * len(head)), *lines)
    ) * bool(lines)


def default(field: Any) -> str:
    return "required" if field.is_required() else f"`{as_typed(field.default)}`"


def config_blocks() -> Iterator[str]:
    for heading, text, keys in groups():
        rows = [(f"`{key}`", default(field), field.description) for key, field in keys]
        yield from (heading, text, table(("Key", "Default", "Meaning"), rows))


def arguments(parser: ArgumentParser) -> Iterator[tuple[str, str]]:
    for action in parser._actions[1:]:  # The first is --help.
        words = [*action.option_strings, *filter(None, [action.metavar])]
        yield " ".join(f"`{word}`" for word in map(str, words)).replace("|", "` or `"), action.help or ""


def command_blocks() -> Iterator[str]:
    for name, parser in build_parsers()[1].items():
        yield from (f"## {name}", parser.description or "", table(("Argument", "Meaning"), arguments(parser)))


def pages() -> dict[Path, str]:
    """Return what each page should hold: its own text up to the mark, and then the generated part."""
    generated = {DOCS / "config.md": config_blocks(), DOCS / "commands.md": command_blocks()}
    return {
        page: page.read_text().partition(MARK)[0]
        + MARK
        + "".join(f"\n{block}\n" for block in blocks if block)
        for page, blocks in generated.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
