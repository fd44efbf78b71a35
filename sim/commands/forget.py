"""The `evolvesim forget` command."""

from argparse import Namespace
from pathlib import Path

from sim.commands.ask import given_or_typed, question_and_context
from sim.commands.terminal import Terminal
from sim.core.errors import InputError
from sim.core.files import server_folder
from sim.core.wording import counted
from sim.results.run import Run
from sim.runtime.observer import Silent
from sim.runtime.requests import ForgetRequest
from sim.workflows.ask import Model
from sim.workflows.serve.erasing import forget_in_server


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Erase queries from a server, or a stored correction from a run, and return the exit status."""
    if server := server_folder(arguments.run):
        _in_server(server, arguments, terminal)
    elif arguments.user is None:
        _in_run(arguments, terminal)
    else:
        raise InputError(f"--user is for a server's folder, and {arguments.run} is none.")
    return 0


def _in_server(folder: Path, arguments: Namespace, terminal: Terminal) -> None:
    if arguments.context or arguments.context_file:
        raise InputError("A server forgets a question in every context. Leave the context out.")
    question = given_or_typed(arguments.question, "question") if arguments.user is None else None
    undone = forget_in_server(folder, ForgetRequest(question, arguments.user), Silent())
    terminal.note(
        f"Erased {counted(undone.queries, 'query', 'queries')} with any feedback, and every version that "
        f"had learned from that. The server goes on from version {undone.version}, and learns "
        f"{counted(undone.relearning, 'other piece')} of feedback again."
    )
    for caution in undone.cautions:
        terminal.warn(caution)


def _in_run(arguments: Namespace, terminal: Terminal) -> None:
    run = Run(arguments.run)
    run.check_final_version()
    query, model = question_and_context(arguments, run.config), Model(run)
    before = model.answer(*query)
    model.forget(*query)
    now = model.answer(*query)
    terminal.table(["answer before", "answer now"], [[before, now]], text_columns=2)
    terminal.note(
        "The entry is erased. The run's logs keep the correction, as do weights that trained on it."
    )
    if now == before:
        terminal.warn(
            "The answer is the same. It now comes from the weights, or from the entry of a similar question."
        )
