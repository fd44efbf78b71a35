"""The `evolvesim report` command."""

from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.report.page import write_report


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Write a report, and return the exit status."""
    terminal.note(f"Report: {write_report(arguments.directories, arguments.out)}")
    return 0
