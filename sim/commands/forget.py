"""The `evolvesim forget` command."""

from argparse import Namespace

from sim.commands.ask import question_and_context
from sim.commands.terminal import Terminal
from sim.results.run import Run
from sim.workflows.ask import Model


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Erase one stored correction from a run's final version, and return the exit status."""
    run = Run(arguments.run)
    run.check_final_version()
    query, model = question_and_context(arguments, run), Model(run)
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
    return 0
