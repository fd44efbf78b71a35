"""The `evolvesim forget` command."""

from argparse import Namespace

from sim.commands.ask import question_and_context
from sim.commands.terminal import Terminal
from sim.results.run import Run
from sim.workflows.ask import Model, check_askable


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Erase one stored correction from a run's final version, and return the exit status."""
    run = Run(arguments.run)
    check_askable(run)
    query, model = question_and_context(arguments, run), Model(run)
    before = model.answer(*query)
    model.forget(*query)
    terminal.table(["answer before", "answer now"], [[before, model.answer(*query)]], text_columns=2)
    terminal.note(
        "The memory has forgotten it. The run's logs keep it, and so do any weights that trained on it."
    )
    return 0
