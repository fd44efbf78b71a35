"""The `evolvesim sweep` command."""

import shlex
from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.config.layers import config_source, read_yaml
from sim.results.advice.display import show_run
from sim.results.advice.on_logged import KEEP_THEM
from sim.results.advice.sweep_tables import standings
from sim.results.advice.tables import show_logged
from sim.results.storage.directory import REPORT
from sim.results.storage.sweep_state import SweepState
from sim.workflows.sweep.driver import Request, run_sweep

MOST_ROWS = 20


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Run a sweep and print its standings. Return 1 if no trial completed."""
    request = Request(
        arguments.space,
        config_source(arguments.config, arguments.log),
        arguments.settings,
        arguments.trials,
        arguments.out,
        arguments.resume,
    )
    sweep = run_sweep(request, terminal)
    header, rows = standings(SweepState.read(sweep.path))
    terminal.table(header, rows[:MOST_ROWS], text_columns=2)
    decision = sweep.decision
    if decision and decision.strategy:
        terminal.note(sweep.conclusion)
    else:
        terminal.warn(sweep.conclusion)
    if sweep.test:
        terminal.note("\nOn the test sets, which no trial saw:")
        terminal.display(show_run(sweep.test))
    if decision and (against_logged := show_logged({decision.row.label: decision.row.runs})):
        terminal.display(against_logged)
    terminal.note(f"Results: {sweep.path}\nReport:  {sweep.path / REPORT}")
    if decision and decision.row.loses_to_logged:
        terminal.note(KEEP_THEM)
    elif sweep.best:
        command = ["evolvesim", "run", "--config", str(sweep.best)]
        if read_yaml(sweep.best, "config")["stream"]["log"]:
            command.append("stream.part=all")
        terminal.note(f"Run it:  {shlex.join(command)}")
    return int(sweep.best is None)
