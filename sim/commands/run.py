"""`evolvesim run`."""

from argparse import Namespace

import psutil

from sim.commands.terminal import Terminal
from sim.config.load import load_config
from sim.results.directory import REPORT
from sim.results.run import Run
from sim.simulation.single import run_simulation
from sim.wording import duration


def execute(arguments: Namespace, terminal: Terminal) -> int:
    config = load_config(arguments.config, arguments.settings)
    run = Run(run_simulation(config, arguments.out, terminal, psutil.Process().create_time()))
    terminal.before_and_after(run.table)
    took = "Took {total}: start-up {startup}, serving {serve}, updates {update}, evaluation {evaluate}."
    terminal.note(took.format(**{name: duration(value) for name, value in run.summary["seconds"].items()}))
    terminal.note(f"Results: {run.path}\nReport:  {run.path / REPORT}")
    return 0
