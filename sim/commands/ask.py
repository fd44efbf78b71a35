"""The `evolvesim ask` command."""

from argparse import Namespace
from pathlib import Path

from sim.commands.terminal import Terminal
from sim.core.errors import InputError
from sim.results.run import Run
from sim.workflows.ask import ask_both, needs_context


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Print the answers of a run's first and final version, and return the exit status."""
    run = Run(arguments.run)
    run.check_final_version()
    question, context = question_and_context(arguments, run)
    answers = ask_both(run, question, context, terminal)
    header = ["first version (0)", f"final version ({run.facts.updates.released})"]
    terminal.table(header, [list(answers.values())], text_columns=2)
    return 0


def question_and_context(arguments: Namespace, run: Run) -> tuple[str, str]:
    """Return the question and its context. What the run's task needs, and was left out, is asked for."""
    question = _given_or_typed(arguments.question, "question")
    if arguments.context_file is None:
        if needs_context(run):
            return question, _given_or_typed(arguments.context, "context")
        return question, arguments.context or ""
    try:
        return question, Path(arguments.context_file).expanduser().read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {arguments.context_file} as UTF-8 text: {error}") from error


def _given_or_typed(given: str | None, name: str) -> str:
    try:
        text = input(f"{name.capitalize()}: ") if given is None else given
        return text.encode().decode()
    except EOFError as error:
        raise InputError(f"No {name} was given. Use --{name}.") from error
    except UnicodeError as error:
        raise InputError(f"The {name} is not UTF-8.") from error
