"""The `evolvesim ask` command."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sim.commands.terminal import Terminal
from sim.config.layers import read_yaml
from sim.core.errors import InputError
from sim.core.files import server_folder
from sim.results.run import Run
from sim.results.storage.directory import CONFIG_FILE
from sim.workflows.ask import ask_both, ask_server, needs_context


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Print the answers of the first version and of a later one, and return the exit status."""
    if server := server_folder(arguments.run):
        query = question_and_context(arguments, read_yaml(server / CONFIG_FILE, "config"))
        by_number = ask_server(server, arguments.version, *query)
        terminal.table(
            [f"version {number}" for number in by_number], [list(by_number.values())], text_columns=2
        )
        return 0
    run = Run(arguments.run)
    run.check_final_version()
    if arguments.version is not None:
        raise InputError(f"{run.path} is a run, which keeps only its final version. Leave --version out.")
    question, context = question_and_context(arguments, run.config)
    answers = ask_both(run, question, context, terminal)
    header = ["first version (0)", f"final version ({run.facts.updates.released})"]
    terminal.table(header, [list(answers.values())], text_columns=2)
    return 0


def question_and_context(arguments: Namespace, settings: Mapping[str, Any]) -> tuple[str, str]:
    """Return the question and its context. What the task needs, and was left out, is asked for."""
    question = given_or_typed(arguments.question, "question")
    if arguments.context_file is None:
        if needs_context(settings):
            return question, given_or_typed(arguments.context, "context")
        return question, arguments.context or ""
    try:
        return question, Path(arguments.context_file).expanduser().read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {arguments.context_file} as UTF-8 text: {error}") from error


def given_or_typed(given: str | None, name: str) -> str:
    try:
        text = input(f"{name.capitalize()}: ") if given is None else given
        return text.encode().decode()
    except EOFError as error:
        raise InputError(f"No {name} was given. Use --{name}.") from error
    except UnicodeError as error:
        raise InputError(f"The {name} is not UTF-8.") from error
