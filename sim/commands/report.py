"""The `evolvesim report` command."""

from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.report.page import write_report


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Write a report, and return the exit status."""
    with terminal.showing_progress():
        terminal.stage("Writing the report")
        path = write_report(arguments.directories, arguments.out)
    terminal.note(f"Report: {path}")
    return 0
